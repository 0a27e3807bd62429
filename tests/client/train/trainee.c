// Trains one of a few networks on given batches, for tests and benchmarks. Each has a twin in
// tests/tools/training/twins.py.
//
//     trainee NETWORK FOLDER f32|f16|bf16 [SECONDS]
//
// The folder holds batches.txt, with the shapes of x and y, whose first axis counts the steps;
// x.bin and y.bin; and maybe start.safetensors. This prints the loss of each step and writes
// end.safetensors. With SECONDS it then repeats the last step, and prints the median time.
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "client/examples/train-cnn/network.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define PADDED(amount, ...) CLD_LAYER_OPTIONS(.padding = (amount), __VA_ARGS__)

enum { MAX_DIMS = 5, MAX_TIMES = 1 << 16, VOCABULARY = 20, WIDTH = 32 };

static cld_net *net;
static cld_graph *graph;

static cld_value mlp(cld_value x) {
    x = CLD_OP(graph, "Tanh", cld_linear(net, "hidden", x, 20, WIDTH, NULL));
    return cld_linear(net, "out", x, WIDTH, 10, NULL);
}

static cld_value cnn(cld_value x) {
    x = cld_conv(net, "conv1", x, 3, 16, CLD_SHAPE(3, 3), PADDED(1, .no_bias = 1));
    x = cld_relu(graph, cld_batch_norm(net, "norm1", x, 16, NULL));
    x = cld_max_pool(graph, x, CLD_SHAPE(2, 2), NULL);
    x = cld_conv(net, "conv2", x, 16, 24, CLD_SHAPE(3, 3), PADDED(1, .stride = 2, .no_bias = 1));
    x = cld_relu(graph, cld_batch_norm(net, "norm2", x, 24, NULL));
    x = cld_conv_transpose(net, "up", x, 24, 8, CLD_SHAPE(3, 3),
                           PADDED(1, .stride = 2, .output_padding = 1));
    x = cld_average_pool(graph, cld_relu(graph, x), CLD_SHAPE(3, 3), PADDED(1, .stride = 2));
    return cld_linear(net, "out", CLD_OP(graph, "Flatten", x), 8 * 4 * 4, 10, NULL);
}

static cld_value lstm(cld_value x) {
    x = cld_embedding(net, "embedding", x, VOCABULARY, 16);
    x = cld_lstm(net, "lstm", x, 16, WIDTH, NULL, NULL);
    return cld_linear(net, "out", x, WIDTH, VOCABULARY, NULL);
}

static cld_value transformer(cld_value x) {
    x = cld_embedding(net, "embedding", x, VOCABULARY, WIDTH);
    cld_value y = cld_layer_norm(net, "block.norm1", x, WIDTH, NULL);
    y = cld_attention(net, "block.self_attn", y, CLD_NONE, CLD_NONE, WIDTH, 4,
                      CLD_LAYER_OPTIONS(.causal = 1));
    x = cld_add(graph, x, y);
    y = cld_layer_norm(net, "block.norm2", x, WIDTH, NULL);
    y = CLD_OP(graph, "Gelu", cld_linear(net, "block.linear1", y, WIDTH, 4 * WIDTH, NULL));
    x = cld_add(graph, x, cld_linear(net, "block.linear2", y, 4 * WIDTH, WIDTH, NULL));
    return cld_linear(net, "out", x, WIDTH, VOCABULARY, NULL);
}

static cld_value fashion(cld_value x) { return fashion_scores(net, x, DROPOUT); }
static cld_value fashion_undropped(cld_value x) { return fashion_scores(net, x, 0); }

static cld_value normed_conv(cld_value x, int64_t inputs, int64_t outputs, int64_t size,
                             int64_t stride) {
    static int count;
    char convolution[32], norm[32];
    snprintf(convolution, sizeof convolution, "convs.%d.0", count);
    snprintf(norm, sizeof norm, "convs.%d.1", count++);
    x = cld_conv(net, convolution, x, inputs, outputs, CLD_SHAPE(size, size),
                 PADDED(size / 2, .stride = stride, .no_bias = 1));
    return cld_batch_norm(net, norm, x, outputs, NULL);
}

static cld_value resnet18(cld_value x) {
    int64_t width = 64;
    x = cld_relu(graph, normed_conv(x, 3, width, 7, 2));
    x = cld_max_pool(graph, x, CLD_SHAPE(3, 3), PADDED(1, .stride = 2));
    for (int block = 0; block < 8; block++) {
        int64_t stride = block && block % 2 == 0 ? 2 : 1, inputs = width;
        width *= stride;
        cld_value y = cld_relu(graph, normed_conv(x, inputs, width, 3, stride));
        y = normed_conv(y, width, width, 3, 1);
        if (stride > 1) x = normed_conv(x, inputs, width, 1, stride);
        x = cld_relu(graph, cld_add(graph, x, y));
    }
    x = CLD_OP(graph, "Flatten", CLD_OP(graph, "GlobalAveragePool", x));
    return cld_linear(net, "out", x, width, 1000, NULL);
}

// The same as mlp, from model.onnx, whose first bias stays as it is.
static cld_value from_onnx(cld_value x) {
    cld_onnx_link scores = {"scores"};
    cld_net_add_onnx(net, "model.onnx", "*.weight,out.bias", 1, &(cld_onnx_link){"x", x}, 1,
                     &scores);
    return scores.value;
}

#define OPTIMIZER(...)                                                                             \
    { sizeof(cld_optimizer_options), __VA_ARGS__ }

static const struct network {
    const char *name;
    cld_value (*scores)(cld_value x);
    cld_type input;
    cld_optimizer_options optimizer;
} networks[] = {
    {"mlp", mlp, CLD_F32, OPTIMIZER(CLD_SGD, 0.1, .momentum = 0.9, .weight_decay = 0.01)},
    {"onnx", from_onnx, CLD_F32, OPTIMIZER(CLD_SGD, 0.1, .momentum = 0.9, .weight_decay = 0.01)},
    {"cnn", cnn, CLD_F32, OPTIMIZER(CLD_SGD, 0.05, .momentum = 0.9)},
    {"lstm", lstm, CLD_I64, OPTIMIZER(CLD_ADAM, 0.02, .clip_norm = 0.25)},
    {"transformer", transformer, CLD_I64, OPTIMIZER(CLD_ADAMW, 0.005, .weight_decay = 0.1)},
    {"fashion", fashion, CLD_F32, OPTIMIZER(CLD_ADAM, 0.001)},
    {"fashion_undropped", fashion_undropped, CLD_F32, OPTIMIZER(CLD_ADAM, 0.001)},
    {"resnet18", resnet18, CLD_F32, OPTIMIZER(CLD_SGD, 0.01, .momentum = 0.9)},
};

// One batch at a time, in a tensor.
struct feed {
    int64_t dims[MAX_DIMS];
    cld_shape shape;
    FILE *file;
    cld_tensor *tensor;
};

static void feed_init(struct feed *feed, cld_client *client, cld_type type, FILE *shapes,
                      const char *path) {
    char line[200], *rest = fgets(line, sizeof line, shapes);
    int32_t rank = 0;
    while (rest && rank < MAX_DIMS && (feed->dims[rank] = strtol(rest, &rest, 10))) rank++;
    feed->shape = cld_shape_of(rank - 1, feed->dims + 1);
    feed->tensor = cld_tensor_new(client, type, feed->shape, NULL);
    if (!(feed->file = fopen(path, "r"))) err(EXIT_FAILURE, "%s", path);
}

static void feed_next(struct feed *feed) {
    cld_type type = cld_tensor_type(feed->tensor);
    size_t size = (size_t)cld_shape_count(feed->shape) * cld_type_size(type);
    void *batch = malloc(size);
    if (!batch || fread(batch, size, 1, feed->file) != 1) errx(EXIT_FAILURE, "a batch is missing");
    cld_job_free(cld_write(feed->tensor, CLD_HOST(type, feed->shape, batch), NULL));
    free(batch);
}

static float take_step(const struct feed *x, const struct feed *y) {
    cld_job *job =
        cld_net_run(net, CLD_BIND({"x", CLD_TENSOR(x->tensor)}, {"y", CLD_TENSOR(y->tensor)}));
    if (cld_job_status(job) != CLD_OK) errx(EXIT_FAILURE, "%s", cld_job_error(job));
    float loss = *(const float *)cld_job_output(job, "loss")->data;
    cld_job_free(job);
    return loss;
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_seconds(const struct feed *x, const struct feed *y, double seconds) {
    static double times[MAX_TIMES];
    size_t count = 0;
    for (double end = seconds_now() + seconds;
         count < 3 || (count < MAX_TIMES && seconds_now() < end);) {
        double start = seconds_now();
        take_step(x, y);
        times[count++] = seconds_now() - start;
    }
    qsort(times, count, sizeof *times, by_value);
    return times[count / 2];
}

int main(int argc, char **argv) {
    const struct network *network = NULL;
    for (size_t i = 0; argc > 3 && i < LENGTH(networks); i++)
        if (!strcmp(argv[1], networks[i].name)) network = &networks[i];
    if (!network) errx(2, "usage: trainee NETWORK FOLDER TYPE [SECONDS]");
    FILE *shapes = chdir(argv[2]) == 0 ? fopen("batches.txt", "r") : NULL;
    if (!shapes) err(EXIT_FAILURE, "%s/batches.txt", argv[2]);
    cld_type type = !strcmp(argv[3], "f16")    ? CLD_F16
                    : !strcmp(argv[3], "bf16") ? CLD_BF16
                                               : CLD_F32;

    cld_client *client = cld_connect(NULL);
    struct feed x = {0}, y = {0};
    feed_init(&x, client, network->input, shapes, "x.bin");
    feed_init(&y, client, CLD_I64, shapes, "y.bin");
    cld_model *model = cld_model_new(client, NULL);
    net = cld_net_new(model,
                      CLD_NET_OPTIONS(.training = 1, .compute_type = type, .narrow_images = 1));
    graph = cld_net_graph(net);
    cld_value scores = network->scores(cld_input(graph, "x", network->input, x.shape));
    cld_value loss = cld_cross_entropy(graph, scores, cld_input(graph, "y", CLD_I64, y.shape));
    cld_output(graph, "loss", loss);
    // Restored before cld_minimize adds the optimiser's state, which the file lacks.
    if (access("start.safetensors", F_OK) == 0 && cld_model_restore(model, "start.safetensors", 0))
        errx(EXIT_FAILURE, "%s", cld_model_error(model));
    cld_minimize(net, loss, &network->optimizer);

    for (int64_t step = 0; step < x.dims[0]; step++) {
        feed_next(&x);
        feed_next(&y);
        printf("%.9g\n", take_step(&x, &y));
    }
    cld_model_set_metadata(model, "network", network->name);
    if (cld_model_save(model, "end.safetensors")) errx(EXIT_FAILURE, "%s", cld_model_error(model));
    if (argc > 4) printf("%.9g\n", median_seconds(&x, &y, strtod(argv[4], NULL)));

    fclose(shapes);
    fclose(x.file);
    fclose(y.file);
    cld_tensor_free(x.tensor);
    cld_tensor_free(y.tensor);
    cld_net_free(net);
    cld_model_free(model);
    cld_client_free(client);
    return EXIT_SUCCESS;
}
