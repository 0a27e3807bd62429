// checkpointed STEPS TO [FROM]: trains a tiny model for more steps, and saves it to the file TO.
//
// The model holds one of everything that a checkpoint can. Without FROM it starts afresh. With FROM
// it starts blank and is restored, so that whatever it then holds can have come only from the file.
// The files in checkpoints/ belong to this model, which therefore cannot change.
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "cld_train.h"

enum { ROWS = 8, INPUTS = 3, WIDTH = 4, OUTPUTS = 2 };

static void add_a_variable_of_each_type(cld_net *net, bool fresh) {
    static const cld_type types[] = {CLD_BOOL, CLD_U8,  CLD_I8,  CLD_U16, CLD_I16,
                                     CLD_U32,  CLD_I32, CLD_U64, CLD_I64, CLD_F16,
                                     CLD_BF16, CLD_F32, CLD_F64};
    static const uint8_t pattern[16] = {1, 0, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
    static const uint8_t zeros[16];
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        char name[32];
        snprintf(name, sizeof name, "frozen.%s", cld_type_name(types[i]));
        cld_variable(net, name, types[i], CLD_SHAPE(2),
                     CLD_VARIABLE_OPTIONS(.elements = fresh ? pattern : zeros, .frozen = 1));
    }
}

static cld_net *build_net(cld_model *model, bool fresh) {
    cld_net *net = cld_net_new(model, CLD_NET_OPTIONS(.training = 1));
    cld_graph *graph = cld_net_graph(net);
    add_a_variable_of_each_type(net, fresh);
    cld_value x = cld_input(graph, "x", CLD_F32, CLD_SHAPE(ROWS, INPUTS));
    cld_value target = cld_input(graph, "target", CLD_F32, CLD_SHAPE(ROWS, OUTPUTS));
    x = cld_linear(net, "body.linear", x, INPUTS, WIDTH, CLD_LAYER_OPTIONS(.no_bias = 1));
    x = cld_batch_norm(net, "body.norm", x, WIDTH, NULL);
    x = cld_dropout(net, x, 0.25); // Its choice depends on the seed and on the count of steps.
    x = cld_linear(net, "head", x, WIDTH, OUTPUTS, NULL);
    cld_value loss = cld_squared_error(graph, x, target);
    cld_output(graph, "loss", loss);
    cld_minimize(net, loss,
                 CLD_OPTIMIZER_OPTIONS(CLD_ADAMW, 0.05, .weight_decay = 0.1, .only = "body.*",
                                       .loss_scale = fresh ? 1024 : 1));
    cld_minimize(
        net, loss,
        CLD_OPTIMIZER_OPTIONS(CLD_SGD, 0.1, .momentum = 0.9, .only = "head.*", .name = "sgd"));
    return net;
}

// Every step has the same batch.
static void take_step(cld_net *net) {
    float x[ROWS * INPUTS], target[ROWS * OUTPUTS];
    for (int i = 0; i < ROWS * INPUTS; i++) x[i] = (float)(i * 7 % 11 - 5) / 4;
    for (int i = 0; i < ROWS * OUTPUTS; i++) target[i] = (float)(i * 3 % 5 - 2) / 2;
    cld_job *job =
        cld_net_run(net, CLD_BIND({"x", CLD_HOST(CLD_F32, CLD_SHAPE(ROWS, INPUTS), x)},
                                  {"target", CLD_HOST(CLD_F32, CLD_SHAPE(ROWS, OUTPUTS), target)}));
    if (cld_job_status(job) != CLD_OK) errx(EXIT_FAILURE, "%s", cld_job_error(job));
    cld_job_free(job);
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) errx(2, "usage: checkpointed STEPS TO [FROM]");
    bool fresh = argc == 3;
    cld_client *client = cld_connect(NULL);
    cld_model *model = cld_model_new(client, CLD_MODEL_OPTIONS(.seed = fresh ? 0x123456789 : 0));
    cld_net *net = build_net(model, fresh);
    if (fresh ? cld_model_set_metadata(model, "note", "a \"naïve\" model\n")
              : cld_model_restore(model, argv[3], 0))
        errx(EXIT_FAILURE, "%s", cld_model_error(model));

    for (long steps = strtol(argv[1], NULL, 10); steps > 0; steps--) take_step(net);
    if (cld_model_save(model, argv[2])) errx(EXIT_FAILURE, "%s", cld_model_error(model));

    cld_net_free(net);
    cld_model_free(model);
    cld_client_free(client);
    return EXIT_SUCCESS;
}
