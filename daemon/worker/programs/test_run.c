#include "daemon/worker/programs/test_run.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/compiler/compile.h"
#include "daemon/compiler/ir/evaluate.h"
#include "daemon/compiler/templates/test_problems.h"
#include "daemon/worker/programs/sample.h"

static tensor build_problem(const struct test_problem *problem, struct graph *graph) {
    return problem->build ? problem->build(graph, problem->type)
                          : recurrence_problem(graph, problem->recurrence);
}

static void add_problem(struct graph *graph, const void *context, node_list *results) {
    LIST_ADD(&graph->arena, *results, build_problem(context, graph));
}

// The problems are the compiler's own, so building and planning them cannot fail.
void test_problem_sources(const struct test_problem *problem, const struct compile_options *options,
                          struct arena *arena, source_list *sources) {
    struct plan plan;
    sample_plan(&plan, add_problem, problem, options, &(struct error){0});
    source_list own = {0};
    plan_list_sources(&plan, &plan.arena, &own);
    for (size_t i = 0; i < own.count; i++)
        LIST_ADD(arena, *sources, arena_format(arena, "%s", own.items[i]));
    plan_deinit(&plan);
}

// Gives the input numbers between -1/4 and 1/4 that every type of float holds exactly, both on the
// host and on the device. An 8-bit integer gets its whole range.
static void fill_input(struct node *input, struct sample *sample, struct error *error) {
    struct arena *arena = &input->graph->arena;
    size_t count = (size_t)count_of(input);
    union scalar *numbers = ARENA_NEW(arena, union scalar, count);
    void *bytes = arena_allocate(arena, count, type_size(input->type));
    uint32_t state = input->id;
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        if (type_is_float(input->type)) numbers[i].real = ((int)(state >> 24) - 128) / 512.0;
        else numbers[i] = scalar_narrow(input->type, (union scalar){.whole = state >> 24});
        scalar_write(input->type, numbers[i], bytes, (int64_t)i);
    }
    input->known = numbers;
    sample_set_input(sample, input->input, bytes, count * type_size(input->type), error);
}

struct host_run {
    const struct test_problem *problem;
    struct sample *sample;
    struct error *error;
    struct graph graph;
    struct node *result;
};

static void run_on_host(void *context) {
    struct host_run *run = context;
    run->result = build_problem(run->problem, &run->graph);
    node_list order = graph_order(&run->graph, &(node_list){&run->result, 1});
    for (size_t i = 0; i < order.count; i++)
        if (order.items[i]->primitive == INPUT) fill_input(order.items[i], run->sample, run->error);
    evaluate(run->result);
}

// The tolerance is relative to the largest result. In 16 bits it allows for a few roundings.
static bool agrees(const float *actual, const struct host_run *run) {
    const union scalar *expected = run->result->known;
    cld_type type = run->problem->type;
    double largest = 0, tolerance = type == CLD_F32 ? 1e-4 : type == CLD_I8 ? 0 : 4e-3;
    for (int64_t i = 0; i < count_of(run->result); i++)
        largest = fmax(largest, fabs(expected[i].real));
    for (int64_t i = 0; i < count_of(run->result); i++)
        if (!(fabs(actual[i] - expected[i].real) <= tolerance * largest))
            return error_set(run->error, CLD_INTERNAL, "the device gives %g where %g is right",
                             actual[i], expected[i].real);
    return true;
}

enum test_outcome test_problem_run(const struct test_problem *problem,
                                   const struct compile_options *options,
                                   struct side_stream *side_stream, struct error *error) {
    struct sample sample;
    struct host_run run = {problem, &sample, error};
    sample_init(&sample, side_stream, add_problem, problem, options, error);
    if (!error->status && !graph_attempt(&run.graph, run_on_host, &run)) *error = run.graph.error;
    sample_run(&sample, error);
    float *actual = sample_result(&sample, 0, error);
    enum test_outcome outcome = error->status || !run.result ? TEST_NOT_RUN
                                : agrees(actual, &run)       ? TEST_RIGHT
                                                             : TEST_WRONG;
    free(actual);
    graph_deinit(&run.graph);
    sample_deinit(&sample);
    return outcome;
}
