#include "daemon/compiler/onnx/shape_inference.h"

#include <string.h>

#include "daemon/compiler/onnx/lower.h"

// The model, lowered with every open dimension at one sample size.
struct sample_lowering {
    struct graph graph;
    struct stage stage;
    bool finished; // The lowering reached the outputs, with no error and no readback.
};

// `rank` is for the inputs that have none. If it is CLD_ANY, such a model is not lowered.
static void lower_sample(struct sample_lowering *sample, const struct model *model, int64_t size,
                         int rank) {
    const Cld__Block *program = model->graph->blocks[0];
    struct arena *arena = &sample->graph.arena;
    const struct shape **shapes = ARENA_NEW(arena, const struct shape *, program->n_inputs);
    for (size_t i = 0; i < program->n_inputs; i++) {
        const Cld__Port *port = program->inputs[i];
        if (port->default_value) continue;
        if (port->unranked && rank == CLD_ANY) return;
        struct shape *shape = ARENA_NEW(arena, struct shape, 1);
        shape->rank = port->unranked ? rank : (int)port->n_dims;
        for (int d = 0; d < shape->rank; d++)
            shape->dims[d] = port->unranked || port->dims[d] == CLD_ANY ? size : port->dims[d];
        shapes[i] = shape;
    }
    struct plan_key key = {shapes, .skips_kernels = true};
    sample->finished =
        lower_stage(&sample->graph, model, &key, &sample->stage) && sample->stage.is_last;
}

bool has_open_dims(const Cld__Block *program) {
    for (size_t i = 0; i < program->n_inputs; i++)
        for (size_t d = 0; d < program->inputs[i]->n_dims; d++)
            if (program->inputs[i]->dims[d] == CLD_ANY) return true;
    return false;
}

// Whether both lowerings failed at one operator, for a reason that the sample size had no part in.
static bool fail_alike(const struct graph *a, const struct graph *b) {
    if (!a->error.status || !b->error.status || strcmp(a->label, b->label) != 0) return false;
    if (a->error.status == CLD_UNSUPPORTED) return !strcmp(a->error.message, b->error.message);
    return a->conflict[0] != a->conflict[1] &&
           !memcmp(a->conflict, b->conflict, sizeof a->conflict);
}

// Describes an output. What the graph does not declare is taken from the two samples.
static Cld__Port *describe_output(struct model *model, size_t index,
                                  const struct sample_lowering *first,
                                  const struct sample_lowering *second) {
    Cld__Port *port =
        arena_duplicate(&model->arena, model->graph->blocks[0]->outputs[index], sizeof *port);
    const struct node *a = first->finished ? first->stage.results.items[index] : NULL;
    const struct node *b = second->finished ? second->stage.results.items[index] : NULL;
    if (a || b) port->type = (Cld__Type)(a ? a : b)->type;
    if (!port->unranked || !a || !b || a->shape.rank != b->shape.rank) return port;
    port->unranked = false;
    port->n_dim_names = 0;
    port->n_dims = a->shape.rank;
    port->dims = ARENA_NEW(&model->arena, int64_t, port->n_dims);
    for (size_t i = 0; i < port->n_dims; i++)
        port->dims[i] = a->shape.dims[i] == b->shape.dims[i] ? a->shape.dims[i] : CLD_ANY;
    return port;
}

bool model_infer_shapes(struct model *model, struct error *error) {
    const Cld__Block *program = model->graph->blocks[0];
    struct sample_lowering samples[2] = {0}, *first = &samples[0];
    struct sample_lowering *second = has_open_dims(program) ? &samples[1] : first;
    lower_sample(first, model, 1, CLD_ANY);
    if (second != first) lower_sample(second, model, 96, CLD_ANY);
    if (second == first || fail_alike(&first->graph, &second->graph)) *error = first->graph.error;

    model->outputs = ARENA_NEW(&model->arena, Cld__Port *, program->n_outputs);
    for (size_t i = 0; i < program->n_outputs; i++)
        model->outputs[i] = describe_output(model, i, first, second);
    for (size_t i = 0; i < LENGTH(samples); i++) graph_deinit(&samples[i].graph);
    return !error->status;
}

static bool has_unranked_input(const Cld__Block *program) {
    for (size_t i = 0; i < program->n_inputs; i++)
        if (program->inputs[i]->unranked) return true;
    return false;
}

bool model_try_ranks(const struct model *model, struct error *error) {
    enum { RANKS = 6 };
    if (!has_unranked_input(model->graph->blocks[0])) return true;
    struct sample_lowering samples[2] = {0};
    struct error lack = {0};
    bool all_fail = true;
    for (int rank = 0; rank < RANKS && all_fail; rank++) {
        struct sample_lowering *sample = &samples[rank % 2], *last = &samples[!(rank % 2)];
        graph_deinit(&sample->graph);
        *sample = (struct sample_lowering){0};
        lower_sample(sample, model, 1, rank);
        all_fail = sample->graph.error.status;
        if (sample->graph.error.status == CLD_UNSUPPORTED &&
            fail_alike(&sample->graph, &last->graph))
            lack = sample->graph.error;
    }
    for (size_t i = 0; i < LENGTH(samples); i++) graph_deinit(&samples[i].graph);
    if (all_fail) *error = lack;
    return !error->status;
}
