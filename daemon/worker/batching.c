#include "daemon/worker/batching.h"

#include <string.h>

#include "daemon/passes/rows.h"

static const char *find_obstacle(struct model *model, const Cld__Load *load) {
    if (load->batching == CLD__BATCHING__BATCHING_OFF) return "its options turn batching off";
    if (load->deterministic) return "it is deterministic";
    const Cld__Block *block = model->graph->blocks[0];
    bool has_rows = false;
    for (size_t i = 0; i < block->n_inputs; i++) {
        const Cld__Port *port = block->inputs[i];
        bool open = port->unranked || (port->n_dims && port->dims[0] == CLD_ANY);
        if (!open && !port->default_value)
            return arena_format(&model->arena, "input \"%.200s\" has no open first axis",
                                port->name);
        has_rows |= open;
    }
    return has_rows ? NULL : "it has no input with an open first axis";
}

static bool find_padded_axes(struct batching *batching, const Cld__Block *block, const char *name,
                             struct error *error) {
    bool found = !*name;
    for (size_t i = 0; *name && i < block->n_inputs; i++) {
        const Cld__Port *port = block->inputs[i];
        for (size_t axis = 1; axis < port->n_dim_names; axis++) {
            if (port->dims[axis] != CLD_ANY || strcmp(port->dim_names[axis], name) != 0) continue;
            batching->paddings[i].axes |= AXIS(axis);
            found = true;
        }
    }
    return found || error_set(error, CLD_INVALID,
                              "nothing can be padded: no input has an open dimension \"%.200s\" "
                              "after its first",
                              name);
}

static bool take_filler(struct batching *batching, const Cld__Block *block,
                        const Cld__Filler *filler, struct error *error) {
    for (size_t i = 0; i < block->n_inputs; i++) {
        struct padding *padding = &batching->paddings[i];
        if (!padding->axes || strcmp(block->inputs[i]->name, filler->input) != 0) continue;
        cld_type type = block->inputs[i]->type;
        padding->filler = scalar_convert(CLD_F64, type, (union scalar){filler->value});
        return type_is_float(type) ||
               scalar_convert(type, CLD_F64, padding->filler).real == filler->value ||
               error_set(error, CLD_INVALID, "input \"%.200s\" is %s, and cannot be padded with %g",
                         filler->input, type_name(type), filler->value);
    }
    return error_set(error, CLD_INVALID,
                     "there is a filler for \"%.200s\", which is no padded input", filler->input);
}

bool batching_init(struct batching *batching, struct model *model, const Cld__Load *load,
                   struct error *error) {
    const Cld__Block *block = model->graph->blocks[0];
    *batching = (struct batching){
        find_obstacle(model, load), load->batching == CLD__BATCHING__BATCHING_DECLARED,
        .paddings = ARENA_NEW(&model->arena, struct padding, block->n_inputs)};
    bool good = find_padded_axes(batching, block, load->padded_dimension, error);
    for (size_t i = 0; good && i < load->n_fillers; i++)
        good = take_filler(batching, block, load->fillers[i], error);
    return good;
}

static bool lower_with_rows(struct graph *graph, struct stage *stage, const struct model *model,
                            const struct shape *const *inputs, int64_t rows, struct error *reason) {
    const Cld__Block *block = model->graph->blocks[0];
    const struct shape **shapes = ARENA_NEW(&graph->arena, const struct shape *, block->n_inputs);
    for (size_t i = 0; i < block->n_inputs; i++) {
        if (!inputs[i]) continue;
        if (!inputs[i]->rank)
            return error_set(reason, CLD_UNSUPPORTED, "input \"%.200s\" is a scalar",
                             block->inputs[i]->name);
        struct shape *shape = arena_duplicate(&graph->arena, inputs[i], sizeof *shape);
        shape->dims[0] = rows;
        shapes[i] = shape;
    }
    if (!lower_stage(graph, model, &(struct circumstances){shapes}, stage))
        return error_set(reason, CLD_UNSUPPORTED, "it does not take any number of rows: %s",
                         graph->error.message);
    return stage->is_last ||
           error_set(reason, CLD_UNSUPPORTED, "%s has a shape or a course that depends on data",
                     graph->label);
}

static bool outputs_have_rows(const struct model *model, const node_list *fewer,
                              const node_list *more, struct error *reason) {
    for (size_t i = 0; i < fewer->count; i++) {
        struct shape shape = fewer->items[i]->shape;
        bool has_rows = shape.rank && shape.dims[0] == FEWER_ROWS;
        shape.dims[0] = MORE_ROWS;
        if (!has_rows || !shape_equal(&shape, &more->items[i]->shape))
            return error_set(reason, CLD_UNSUPPORTED,
                             "the first axis of output \"%.200s\" is not that of the inputs",
                             model->graph->blocks[0]->outputs[i]->name);
    }
    return true;
}

bool batching_holds(const struct batching *batching, const struct model *model,
                    const struct shape *const *inputs, struct error *reason) {
    if (batching->obstacle) return error_set(reason, CLD_UNSUPPORTED, "%s", batching->obstacle);
    struct graph graphs[2] = {0};
    struct stage fewer = {0}, more = {0};
    bool holds = lower_with_rows(&graphs[0], &fewer, model, inputs, FEWER_ROWS, reason) &&
                 lower_with_rows(&graphs[1], &more, model, inputs, MORE_ROWS, reason) &&
                 (batching->declared || rows_stay_apart(&fewer.results, &more.results, reason)) &&
                 outputs_have_rows(model, &fewer.results, &more.results, reason);
    for (size_t i = 0; i < LENGTH(graphs); i++) graph_deinit(&graphs[i]);
    return holds;
}

// Four sizes to each doubling.
static int64_t round_size(int64_t size, int64_t least_step) {
    int64_t step = least_step;
    while (step * 8 < size) step *= 2;
    return ROUND_UP(size, step);
}

int64_t round_rows(int64_t rows) { return round_size(rows, 1); }

int64_t round_length(int64_t length) { return round_size(length, 8); }
