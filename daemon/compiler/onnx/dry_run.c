#include "daemon/compiler/onnx/dry_run.h"

#include "daemon/compiler/onnx/container.h"
#include "daemon/compiler/onnx/lower.h"

// A block being lowered into a scratch graph, which is thrown away.
struct dry_run {
    struct graph graph;
    struct lowering lowering;
    const struct lowering *outer;
    const Cld__Block *block;
    const tensor *inputs;
    tensor *outputs;
    int64_t least_size; // Of each dimension of a placeholder.
};

// A placeholder for x in the scratch graph: an input of the same type and shape, with the elements
// of x if they are known.
static tensor placeholder(struct dry_run *run, tensor x) {
    if (x->container && !x->container->is_sequence) return empty_optional(&run->graph);
    if (x->container) {
        node_list runs = runs_of(x);
        tensor sequence = sequence_new(&run->graph, NULL);
        lowering_count_work(&run->lowering, runs.count);
        for (size_t i = 0; i < runs.count; i++)
            sequence = with_run(sequence, placeholder(run, runs.items[i]));
        return sequence;
    }
    struct shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = MAX(shape.dims[i], run->least_size);
    tensor input = graph_input(&run->graph, 0, x->type, shape);
    if (count_of(x)) input->known = x->known;
    return input;
}

static void lower_in_scratch_graph(void *context) {
    struct dry_run *run = context;
    struct arena *arena = &run->graph.arena;
    const struct model *model = run->outer->model;
    struct lowering *lowering = &run->lowering;
    lowering->values = ARENA_NEW(arena, tensor, model->graph->value_count + 1);
    lowering->positions = ARENA_NEW(arena, uint32_t, model->graph->n_blocks);
    for (uint32_t id = 1; id <= model->graph->value_count; id++)
        if (run->outer->values[id] && !model->values[id].constant)
            lowering->values[id] = placeholder(run, run->outer->values[id]);
    tensor *inputs = ARENA_NEW(arena, tensor, run->block->n_inputs);
    for (size_t i = 0; i < run->block->n_inputs; i++) inputs[i] = placeholder(run, run->inputs[i]);
    run->outputs = lowering_block(lowering, run->block, inputs);
}

struct tensor_type {
    cld_type type;
    struct shape shape;
};

// The scratch graph is freed before anything can fail the outer graph and jump out of here.
static bool describe_outputs(struct lowering *outer, struct dry_run run,
                             struct tensor_type *types) {
    struct plan_key no_readbacks = {.skips_kernels = true};
    struct stage stage = {0};
    run.outer = outer;
    run.graph.label = outer->graph->label;
    run.lowering = (struct lowering){&run.graph, outer->model, &no_readbacks, &stage,
                                     .operators_lowered = outer->operators_lowered};
    bool finished = graph_attempt(&run.graph, lower_in_scratch_graph, &run);
    for (size_t i = 0; finished && i < run.block->n_outputs; i++)
        types[i] = (struct tensor_type){run.outputs[i]->type, run.outputs[i]->shape};
    outer->operators_lowered = run.lowering.operators_lowered;
    graph_deinit(&run.graph);
    lowering_count_work(outer, outer->model->graph->value_count);
    return finished;
}

tensor *dry_run(struct operator_call *call, const Cld__Block *block, const tensor *inputs) {
    struct graph *graph = call->graph;
    struct tensor_type *found = ARENA_NEW(&graph->arena, struct tensor_type, block->n_outputs);
    // A loop over the rows of an empty tensor has a body that indexes it, so try with a row too.
    for (int64_t least_size = 0; least_size <= 1; least_size++) {
        struct dry_run run = {.block = block, .inputs = inputs, .least_size = least_size};
        if (!describe_outputs(call->lowering, run, found)) continue;
        tensor *outputs = ARENA_NEW(&graph->arena, tensor, block->n_outputs);
        for (size_t i = 0; i < block->n_outputs; i++)
            outputs[i] = broadcast(number(graph, found[i].type, 0), found[i].shape);
        return outputs;
    }
    return NULL;
}
