// An LSTM learns to predict the next character of a text, and then writes some of its own.
//
// Two nets share the model. The one that writes keeps the LSTM's state in variables, so each run
// takes one character and gives the next.
#include <ctype.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "cld_train.h"

enum { SYMBOLS = 128, FEATURES = 32, WIDTH = 128, BATCH = 32, SPAN = 32 };
enum { MAX_TEXT = 1 << 24, SAMPLE = 400, REPORTS = 10 };

static unsigned char text[MAX_TEXT];

// Whatever is not printable ASCII becomes a space.
static size_t read_text(const char *path) {
    FILE *file = fopen(path, "r");
    size_t length = file ? fread(text, 1, sizeof text, file) : 0;
    if (!file || ferror(file)) err(EXIT_FAILURE, "cannot read %s", path);
    fclose(file);
    if (length <= SPAN) errx(EXIT_FAILURE, "%s needs more than %d characters", path, SPAN);
    for (size_t i = 0; i < length; i++)
        if (text[i] != '\n' && !isprint(text[i])) text[i] = ' ';
    return length;
}

static cld_value next_scores(cld_net *net, cld_value *state) {
    cld_value x = cld_input(cld_net_graph(net), "text", CLD_U8, CLD_SHAPE(CLD_ANY, CLD_ANY));
    x = cld_embedding(net, "embedding", x, SYMBOLS, FEATURES);
    x = cld_lstm(net, "lstm", x, FEATURES, WIDTH, state, NULL);
    return cld_linear(net, "out", x, WIDTH, SYMBOLS, NULL);
}

static const void *result_of(cld_job *job) {
    if (cld_job_status(job) != CLD_OK) errx(EXIT_FAILURE, "%s", cld_job_error(job));
    return cld_job_output(job, NULL)->data;
}

static void train(cld_model *model, size_t length, long steps) {
    cld_net *net = cld_net_new(model, CLD_NET_OPTIONS(.training = 1));
    cld_graph *graph = cld_net_graph(net);
    cld_value next = cld_input(graph, "next", CLD_U8, CLD_SHAPE(BATCH, SPAN));
    cld_value loss = cld_cross_entropy(graph, next_scores(net, NULL), next);
    cld_output(graph, "loss", loss);
    cld_minimize(net, loss,
                 CLD_OPTIMIZER_OPTIONS(.kind = CLD_ADAM, .learning_rate = 0.01, .clip_norm = 1));

    // One array holds the characters and, a place further on, those that follow them.
    unsigned char spans[BATCH][SPAN + 1];
    const int64_t strides[] = {SPAN + 1, 1};
    for (long step = 0; step < steps; step++) {
        for (int row = 0; row < BATCH; row++) {
            size_t start = (size_t)lrand48() % (length - SPAN);
            for (int i = 0; i <= SPAN; i++) spans[row][i] = text[start + i];
        }
        cld_shape shape = CLD_SHAPE(BATCH, SPAN);
        cld_job *job = cld_net_run(
            net, CLD_BIND({"text", cld_host_strided(CLD_U8, shape, &spans[0][0], strides)},
                          {"next", cld_host_strided(CLD_U8, shape, &spans[0][1], strides)}));
        const float *nats = result_of(job);
        if (step % (steps / REPORTS + 1) == 0 || step == steps - 1)
            printf("step %ld: loss %.3f\n", step + 1, *nats);
        cld_job_free(job);
    }
    cld_net_free(net);
}

static void write_sample(cld_model *model) {
    cld_net *net = cld_net_new(model, NULL);
    cld_graph *graph = cld_net_graph(net);
    const char *names[] = {"hidden", "cell"};
    cld_value state[2];
    for (int i = 0; i < 2; i++)
        state[i] = cld_variable(net, names[i], CLD_F32, CLD_SHAPE(1, WIDTH), NULL);
    cld_value scores = cld_reshape(graph, next_scores(net, state), CLD_SHAPE(1, SYMBOLS));
    for (int i = 0; i < 2; i++) cld_assign(net, names[i], state[i]);
    // Doubling the scores samples at a temperature of 0.5, which makes for fewer misspellings.
    scores = cld_mul(graph, scores, cld_f32(graph, 2));
    cld_output(graph, "next", cld_cast(graph, CLD_OP(graph, "Multinomial", scores), CLD_U8));

    unsigned char symbol = text[0];
    for (int i = 0; i < SAMPLE; i++) {
        cld_job *job =
            cld_net_run(net, CLD_BIND({"text", CLD_HOST(CLD_U8, CLD_SHAPE(1, 1), &symbol)}));
        symbol = *(const unsigned char *)result_of(job);
        putchar(symbol == '\n' || isprint(symbol) ? symbol : ' ');
        cld_job_free(job);
    }
    putchar('\n');
    cld_net_free(net);
}

int main(int argc, char **argv) {
    char *rest = "";
    long steps = argc > 2 ? strtol(argv[2], &rest, 10) : 1000;
    if (argc > 3 || *rest || steps < 1) errx(2, "usage: char-lstm [TEXT_FILE [STEPS]]");
    size_t length = read_text(argc > 1 ? argv[1] : "/usr/share/common-licenses/GPL-3");
    cld_client *client = cld_connect(NULL);
    cld_model *model = cld_model_new(client, NULL);
    train(model, length, steps);
    write_sample(model);
    cld_model_free(model);
    cld_client_free(client);
    return EXIT_SUCCESS;
}
