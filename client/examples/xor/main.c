// The smallest training run: two layers learn exclusive or.
#include <stdio.h>
#include <stdlib.h>

#include "cld_train.h"

enum { STEPS = 500, HIDDEN = 8 };

int main(void) {
    const float pairs[4][2] = {{0, 0}, {0, 1}, {1, 0}, {1, 1}}, answers[4] = {0, 1, 1, 0};

    cld_client *client = cld_connect(NULL);
    cld_model *model = cld_model_new(client, NULL);
    cld_net *net = cld_net_new(model, CLD_NET_OPTIONS(.training = 1));
    cld_graph *graph = cld_net_graph(net);
    cld_value x = cld_constant(graph, CLD_F32, CLD_SHAPE(4, 2), pairs);
    cld_value hidden = CLD_OP(graph, "Tanh", cld_linear(net, "hidden", x, 2, HIDDEN, NULL));
    cld_value y = cld_linear(net, "out", hidden, HIDDEN, 1, NULL);
    cld_value wanted = cld_constant(graph, CLD_F32, CLD_SHAPE(4, 1), answers);
    cld_output(graph, "y", y);
    cld_minimize(net, cld_squared_error(graph, y, wanted),
                 CLD_OPTIMIZER_OPTIONS(.kind = CLD_SGD, .learning_rate = 0.1, .momentum = 0.9));

    // A failure at any step above ends up in the job.
    cld_job *job = cld_net_run(net, CLD_NOTHING);
    for (int step = 1; step < STEPS && cld_job_status(job) == CLD_OK; step++) {
        cld_job_free(job);
        job = cld_net_run(net, CLD_NOTHING);
    }
    const cld_result *result = cld_job_output(job, "y");
    for (int i = 0; result && i < 4; i++)
        printf("%g xor %g = %.3f\n", pairs[i][0], pairs[i][1], ((const float *)result->data)[i]);
    if (!result) fprintf(stderr, "xor: %s\n", cld_job_error(job));

    cld_job_free(job);
    cld_net_free(net);
    cld_model_free(model);
    cld_client_free(client);
    return result ? EXIT_SUCCESS : EXIT_FAILURE;
}
