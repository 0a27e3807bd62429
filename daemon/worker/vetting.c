#include "daemon/worker/vetting.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/compiler/onnx/normalization.h"
#include "daemon/worker/sample.h"
#include "kernels/files.h"

// Sizes that leave parts of tiles empty, and a depth that is cut into parts.
enum { ROWS = 200, DEPTH = 1096, HEAD = 56, OLDEST_CAPABILITY = 70 };
#define TOLERANCE 4e-3 // Of the largest result, which allows for a few roundings to f16.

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

static float *result_with(struct worker *worker, int capability, struct error *error) {
    struct target target = worker->target;
    target.nvidia_capability = capability;
    struct compile_options options = {&target, CLD_PRECISION_F16, CLD_MATMUL_NATIVE};
    struct sample sample;
    sample_init(&sample, worker, exercise, NULL, &options, error);
    sample_run(&sample, error);
    float *result = sample_result(&sample, error);
    sample_deinit(&sample);
    return result;
}

static bool matches(struct worker *worker, int capability, const float *expected) {
    struct error error = {0};
    float *actual = result_with(worker, capability, &error), largest = 0;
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
    text_add(name, "vetting of sm_%d by cld " CLD_RELEASE, capability);
    for (const struct kernel_file *file = kernel_files; file->name; file++)
        text_add(name, "%s", file->text);
}

int vetted_capability(struct worker *worker) {
    struct device *device = worker->device;
    const struct target *target = &worker->target;
    int capability = target->nvidia_capability;
    if (capability < OLDEST_CAPABILITY) return 0;
    struct text name = {0};
    name_verdict(&name, capability);
    if (!device_cache_get(device, text_string(&name), &capability, sizeof capability)) {
        struct error error = {0};
        float *expected = result_with(worker, 0, &error);
        if (error.status) log_warning("NVIDIA's kernels cannot be checked: %s", error.message);
        while (capability && (error.status || !matches(worker, capability, expected)))
            capability = capability > 80 ? 80 : 0;
        // A failure may have been a passing lack of memory, so the next worker tries again.
        if (capability == target->nvidia_capability)
            device_cache_put(device, text_string(&name), &capability, sizeof capability);
        free(expected);
    }
    text_deinit(&name);
    return capability;
}
