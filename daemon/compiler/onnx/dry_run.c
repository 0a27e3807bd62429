#include "daemon/compiler/onnx/dry_run.h"

#include "daemon/compiler/onnx/lower.h"

struct attempt {
    struct graph graph;
    struct lowering lowering;
    const struct lowering *outer;
    const Cld__Block *block;
    const tensor *inputs;
    tensor *outputs;
    int64_t least_size;
};

// An input of the scratch graph that has the type and shape of x, and its elements if they are
// known.
static tensor stand_in(struct attempt *attempt, tensor x) {
    struct shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = MAX(shape.dims[i], attempt->least_size);
    tensor input = graph_input(&attempt->graph, 0, x->type, shape);
    if (count_of(x)) input->known = x->known;
    return input;
}

static void lower_aside(void *context) {
    struct attempt *attempt = context;
    struct arena *arena = &attempt->graph.arena;
    const struct model *model = attempt->outer->model;
    struct lowering *lowering = &attempt->lowering;
    lowering->values = ARENA_NEW(arena, tensor, model->graph->value_count + 1);
    lowering->positions = ARENA_NEW(arena, uint32_t, model->graph->n_blocks);
    for (uint32_t id = 1; id <= model->graph->value_count; id++)
        if (attempt->outer->values[id] && !model->values[id].constant)
            lowering->values[id] = stand_in(attempt, attempt->outer->values[id]);
    tensor *inputs = ARENA_NEW(arena, tensor, attempt->block->n_inputs);
    for (size_t i = 0; i < attempt->block->n_inputs; i++)
        inputs[i] = stand_in(attempt, attempt->inputs[i]);
    attempt->outputs = lowering_block(lowering, attempt->block, inputs);
}

struct description {
    cld_type type;
    struct shape shape;
};

// The scratch graph is freed before anything can fail the call.
static bool describe_outputs(struct lowering *outer, struct attempt attempt,
                             struct description *descriptions) {
    struct plan_key no_answers = {.passes_kernels = true};
    struct stage stage = {0};
    attempt.outer = outer;
    attempt.graph.label = outer->graph->label;
    attempt.lowering = (struct lowering){&attempt.graph, outer->model, &no_answers, &stage,
                                         .operators_lowered = outer->operators_lowered};
    bool finished = graph_attempt(&attempt.graph, lower_aside, &attempt);
    for (size_t i = 0; finished && i < attempt.block->n_outputs; i++)
        descriptions[i] = (struct description){attempt.outputs[i]->type, attempt.outputs[i]->shape};
    outer->operators_lowered = attempt.lowering.operators_lowered;
    graph_deinit(&attempt.graph);
    lowering_count_work(outer, outer->model->graph->value_count);
    return finished;
}

tensor *dry_run(struct call *call, const Cld__Block *block, const tensor *inputs) {
    struct graph *graph = call->graph;
    struct description *found = ARENA_NEW(&graph->arena, struct description, block->n_outputs);
    // A loop over the rows of an empty tensor has a body that indexes it, so try with a row too.
    for (int64_t least_size = 0; least_size <= 1; least_size++) {
        struct attempt attempt = {.block = block, .inputs = inputs, .least_size = least_size};
        if (!describe_outputs(call->lowering, attempt, found)) continue;
        tensor *outputs = ARENA_NEW(&graph->arena, tensor, block->n_outputs);
        for (size_t i = 0; i < block->n_outputs; i++)
            outputs[i] = broadcast(number(graph, found[i].type, 0), found[i].shape);
        return outputs;
    }
    return NULL;
}
