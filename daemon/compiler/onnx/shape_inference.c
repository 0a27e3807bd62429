#include "daemon/compiler/onnx/shape_inference.h"

#include <string.h>

#include "daemon/compiler/onnx/lower.h"

struct trial {
    struct graph graph;
    struct stage stage;
    bool finished; // It got as far as the outputs.
};

static void try_size(struct trial *trial, const struct model *model, int64_t size) {
    const Cld__Block *program = model->graph->blocks[0];
    struct arena *arena = &trial->graph.arena;
    const struct shape **shapes = ARENA_NEW(arena, const struct shape *, program->n_inputs);
    for (size_t i = 0; i < program->n_inputs; i++) {
        const Cld__Port *port = program->inputs[i];
        if (port->default_value) continue;
        if (port->unranked) return;
        struct shape *shape = ARENA_NEW(arena, struct shape, 1);
        for (size_t d = 0; d < port->n_dims; d++)
            shape->dims[shape->rank++] = port->dims[d] == CLD_ANY ? size : port->dims[d];
        shapes[i] = shape;
    }
    struct plan_key given = {shapes, .passes_kernels = true};
    trial->finished =
        lower_stage(&trial->graph, model, &given, &trial->stage) && trial->stage.is_last;
}

static bool has_open_dims(const Cld__Block *program) {
    for (size_t i = 0; i < program->n_inputs; i++)
        for (size_t d = 0; d < program->inputs[i]->n_dims; d++)
            if (program->inputs[i]->dims[d] == CLD_ANY) return true;
    return false;
}

static bool fail_alike(const struct graph *a, const struct graph *b) {
    if (!a->error.status || !b->error.status || strcmp(a->label, b->label) != 0) return false;
    if (a->error.status == CLD_UNSUPPORTED) return !strcmp(a->error.message, b->error.message);
    return a->conflict[0] != a->conflict[1] &&
           !memcmp(a->conflict, b->conflict, sizeof a->conflict);
}

// What the graph does not declare about an output is taken from the trials.
static Cld__Port *describe(struct model *model, size_t index, const struct trial *first,
                           const struct trial *second) {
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
    struct trial trials[2] = {0}, *first = &trials[0];
    struct trial *second = has_open_dims(program) ? &trials[1] : first;
    try_size(first, model, 1);
    if (second != first) try_size(second, model, 96);
    if (second == first || fail_alike(&first->graph, &second->graph)) *error = first->graph.error;

    model->outputs = ARENA_NEW(&model->arena, Cld__Port *, program->n_outputs);
    for (size_t i = 0; i < program->n_outputs; i++)
        model->outputs[i] = describe(model, i, first, second);
    for (size_t i = 0; i < LENGTH(trials); i++) graph_deinit(&trials[i].graph);
    return !error->status;
}
