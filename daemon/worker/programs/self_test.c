#include "daemon/worker/programs/self_test.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/compiler/onnx/normalization.h"
#include "daemon/worker/programs/sample.h"
#include "kernels/files.h"

// Sizes that leave parts of tiles empty, and a depth that is cut into parts.
enum { ROWS = 200, DEPTH = 1096, HEAD = 56, OLDEST_CAPABILITY = 70 };
#define TOLERANCE 4e-3 // Of the largest result, which allows for a few roundings to f16.

struct self_test {
    struct side_stream *side_stream;
    pthread_mutex_t lock;
    bool has_run;
    struct target target;
};

struct self_test *self_test_new(struct side_stream *side_stream) {
    struct self_test *self_test = allocate(1, sizeof *self_test);
    *self_test = (struct self_test){side_stream, PTHREAD_MUTEX_INITIALIZER,
                                    .target = side_stream->worker->target};
    return self_test;
}

void self_test_free(struct self_test *self_test) { free(self_test); }

// Has products that read a and b either way, attention, and a reduction.
static tensor exercise(struct graph *graph, const void *context) {
    (void)context;
    tensor x = graph_input(graph, 0, CLD_F16, SHAPE(ROWS, DEPTH));
    tensor queries = matmul(x, graph_input(graph, 1, CLD_F16, SHAPE(DEPTH, HEAD + 8)));
    tensor keys = matmul(x, transpose(graph_input(graph, 2, CLD_F16, SHAPE(HEAD + 8, DEPTH))));
    tensor weights = softmax(times(matmul(queries, transpose(keys)), 0.125), AXIS(1));
    tensor values = matmul(transpose(slice(x, 1, HEAD, ROWS, 1)), slice(x, 1, 0, HEAD, 1));
    tensor mixed = widen(matmul(weights, values));
    return subtract(mixed, mean(mixed, AXIS(1)));
}

static float *result_with(struct side_stream *side_stream, int capability, struct error *error) {
    struct target target = side_stream->worker->target;
    target.nvidia_capability = capability;
    struct compile_options options = {&target, CLD_PRECISION_F16, CLD_MATMUL_NATIVE};
    struct sample sample;
    sample_init(&sample, side_stream, exercise, NULL, &options, error);
    sample_run(&sample, error);
    float *result = sample_result(&sample, error);
    sample_deinit(&sample);
    return result;
}

static bool matches(struct side_stream *side_stream, int capability, const float *expected) {
    struct error error = {0};
    float *actual = result_with(side_stream, capability, &error), largest = 0;
    for (int i = 0; i < ROWS * HEAD; i++) largest = fmaxf(largest, fabsf(expected[i]));
    for (int i = 0; i < ROWS * HEAD && !error.status; i++)
        if (!(fabsf(actual[i] - expected[i]) <= TOLERANCE * largest))
            error_set(&error, CLD_INTERNAL, "they give %g where the portable ones give %g",
                      actual[i], expected[i]);
    free(actual);
    if (error.status)
        log_warning("the kernels for sm_%d are not used: %s", capability, error.message);
    return !error.status;
}

// The verdict holds for as long as no kernel changes.
static void name_verdict(struct text *name, int capability) {
    text_add(name, "self-test of sm_%d by cld " CLD_RELEASE, capability);
    for (const struct kernel_file *file = kernel_files; file->name; file++)
        text_add(name, "%s", file->text);
}

// The newest of NVIDIA's instruction sets, up to the target's, whose kernels pass; else 0.
static int passing_capability(struct side_stream *side_stream) {
    struct device *device = side_stream->worker->device;
    const struct target *target = &side_stream->worker->target;
    int capability = target->nvidia_capability;
    if (capability < OLDEST_CAPABILITY) return 0;
    struct text name = {0};
    name_verdict(&name, capability);
    if (!device_cache_get(device, text_string(&name), &capability, sizeof capability)) {
        struct error error = {0};
        float *expected = result_with(side_stream, 0, &error);
        if (error.status) log_warning("NVIDIA's kernels cannot be checked: %s", error.message);
        while (capability && (error.status || !matches(side_stream, capability, expected)))
            capability = capability > 80 ? 80 : 0;
        // A failure may have been a passing lack of memory, so the next worker tries again.
        if (capability == target->nvidia_capability)
            device_cache_put(device, text_string(&name), &capability, sizeof capability);
        free(expected);
    }
    text_deinit(&name);
    return capability;
}

// The verdict is for all clients, so the test goes on even if this task's client leaves.
const struct target *tested_target(struct self_test *self_test) {
    static const struct requester everyone;
    const struct requester *own = requester_current();
    requester_set_current(&everyone);
    pthread_mutex_lock(&self_test->lock);
    if (!self_test->has_run)
        self_test->target.nvidia_capability = passing_capability(self_test->side_stream);
    self_test->has_run = true;
    pthread_mutex_unlock(&self_test->lock);
    requester_set_current(own);
    return &self_test->target;
}
