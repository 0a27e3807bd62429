#include "daemon/worker/programs/self_test.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/compiler/templates/template.h"
#include "daemon/compiler/templates/test_problems.h"
#include "daemon/worker/programs/instruction_sets.h"
#include "daemon/worker/programs/sample.h"
#include "kernels/files.h"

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

// The problem of each template that needs a feature, and one for the kernels that are generated.
// They share one plan, so that their kernels are compiled side by side.
static void add_problems(struct graph *graph, const void *target, node_list *results) {
    LIST_ADD(&graph->arena, *results, reduction_problem(graph, CLD_F16));
    for (size_t i = 0; i < template_count; i++) {
        const struct kernel_template *kernel = templates[i];
        if (kernel->needs.features && template_is_reachable(kernel, target))
            LIST_ADD(&graph->arena, *results, kernel->test.build(graph, kernel->test.type));
    }
}

// Runs the problems of the `tested` target with the kernels of `target`.
static void run_problems(struct sample *sample, struct side_stream *side_stream,
                         const struct target *tested, const struct target *target,
                         struct error *error) {
    struct compile_options options = {target, CLD_PRECISION_EXACT, CLD_MATMUL_NATIVE};
    sample_init(sample, side_stream, add_problems, tested, &options, error);
    sample_run(sample, error);
}

static void compare_result(struct sample *candidate, struct sample *portable, size_t index,
                           struct error *error) {
    float *actual = sample_result(candidate, index, error);
    float *expected = sample_result(portable, index, error), largest = 0;
    size_t count = error->status ? 0 : sample_result_size(portable, index) / sizeof(float);
    for (size_t i = 0; i < count; i++) largest = fmaxf(largest, fabsf(expected[i]));
    for (size_t i = 0; i < count && !error->status; i++)
        if (!(fabsf(actual[i] - expected[i]) <= TOLERANCE * largest))
            error_set(error, CLD_INTERNAL, "they give %g where the portable ones give %g",
                      actual[i], expected[i]);
    free(actual);
    free(expected);
}

static bool matches_portable_kernels(struct side_stream *side_stream,
                                     const struct instruction_set *set) {
    struct target plain = side_stream->worker->target, target = plain;
    target.features = set->features;
    struct error error = {0};
    struct sample portable, candidate;
    run_problems(&portable, side_stream, &target, &plain, &error);
    run_problems(&candidate, side_stream, &target, &target, &error);
    for (size_t i = 0; i < candidate.result_count; i++)
        compare_result(&candidate, &portable, i, &error);
    sample_deinit(&candidate);
    sample_deinit(&portable);
    if (error.status) log_warning("the kernels for %s are not used: %s", set->name, error.message);
    return !error.status;
}

// A verdict holds for as long as no kernel changes.
static void name_verdict(struct text *name, const struct instruction_set *set) {
    text_add(name, "self-test of the features of %s by cld " CLD_RELEASE, set->name);
    for (const struct kernel_file *file = kernel_files; file->name; file++)
        text_add(name, "%s", file->text);
}

// Only a pass is cached. A failure may have come from a passing lack of memory, so the next worker
// tries again.
static bool passes_self_test(struct side_stream *side_stream, const struct instruction_set *set) {
    struct device *device = side_stream->worker->device;
    struct text name = {0};
    name_verdict(&name, set);
    bool passed = false;
    if (!device_cache_get(device, text_string(&name), &passed, sizeof passed)) {
        passed = matches_portable_kernels(side_stream, set);
        if (passed) device_cache_put(device, text_string(&name), &passed, sizeof passed);
    }
    text_deinit(&name);
    return passed;
}

static feature_set passing_features(struct side_stream *side_stream) {
    const struct worker *worker = side_stream->worker;
    const struct instruction_set *set =
        instruction_set_of(device_info(worker->device), worker->settings->kernels);
    while (set && !passes_self_test(side_stream, set)) set = set->fallback;
    return set ? set->features : 0;
}

// The verdict is for all clients, so the test goes on even if this task's client leaves.
const struct target *tested_target(struct self_test *self_test) {
    static const struct requester everyone;
    const struct requester *own = requester_current();
    requester_set_current(&everyone);
    pthread_mutex_lock(&self_test->lock);
    if (!self_test->has_run) self_test->target.features = passing_features(self_test->side_stream);
    self_test->has_run = true;
    pthread_mutex_unlock(&self_test->lock);
    requester_set_current(own);
    return &self_test->target;
}
