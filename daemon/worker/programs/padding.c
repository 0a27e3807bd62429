#include "daemon/worker/programs/padding.h"

#include <string.h>

#include "daemon/base/text.h"

static const char *find_obstacle(const Cld__Load *load) {
    if (load->batching == CLD__BATCHING__BATCHING_OFF) return "its options turn batching off";
    return load->deterministic ? "it is deterministic" : NULL;
}

static bool find_padded_axes(struct batching *batching, const Cld__Block *block, const char *name,
                             struct error *error) {
    bool found = !*name;
    for (size_t i = 0; *name && i < block->n_inputs; i++) {
        const Cld__Port *port = block->inputs[i];
        for (size_t axis = 1; axis < port->n_dim_names; axis++) {
            if (port->dims[axis] != CLD_ANY || strcmp(port->dim_names[axis], name) != 0) continue;
            batching->paddings[i].length_axes |= AXIS(axis);
            found = true;
        }
    }
    return found || error_set(error, CLD_INVALID,
                              "nothing can be padded: no input has an open dimension \"%.*s\" "
                              "after its first",
                              CLIPPED(name, 200));
}

static bool take_filler(struct batching *batching, const Cld__Block *block,
                        const Cld__Filler *filler, struct error *error) {
    for (size_t i = 0; i < block->n_inputs; i++) {
        struct padding *padding = &batching->paddings[i];
        bool is_padded = padding->length_axes || padding->has_rows;
        if (!is_padded || strcmp(block->inputs[i]->name, filler->input) != 0) continue;
        cld_type type = block->inputs[i]->type;
        padding->filler = scalar_convert(CLD_F64, type, (union scalar){filler->value});
        double held =
            type_is_storage(type) ? 0 : scalar_convert(type, CLD_F64, padding->filler).real;
        return type_is_float(type) || held == filler->value ||
               error_set(error, CLD_INVALID, "input \"%.*s\" is %s, and cannot be padded with %g",
                         CLIPPED(filler->input, 200), type_name(type), filler->value);
    }
    return error_set(error, CLD_INVALID, "there is a filler for \"%.*s\", which is no padded input",
                     CLIPPED(filler->input, 200));
}

bool batching_init(struct batching *batching, struct model *model, const Cld__Load *load,
                   struct error *error) {
    const Cld__Block *block = model->graph->blocks[0];
    *batching = (struct batching){find_obstacle(load),
                                  ARENA_NEW(&model->arena, struct padding, block->n_inputs)};
    for (size_t i = 0; i < block->n_inputs; i++) {
        const Cld__Port *port = block->inputs[i];
        batching->paddings[i].has_rows =
            load->batching == CLD__BATCHING__BATCHING_DECLARED &&
            (port->unranked || (port->n_dims && port->dims[0] == CLD_ANY));
    }
    bool good = find_padded_axes(batching, block, load->padded_dimension, error);
    for (size_t i = 0; good && i < load->n_fillers; i++)
        good = take_filler(batching, block, load->fillers[i], error);
    return good;
}

// Four sizes to each doubling.
static int64_t round_size(int64_t size, int64_t least_step) {
    int64_t step = least_step;
    while (step * 8 < size) step *= 2;
    return ROUND_UP(size, step);
}

int64_t round_slots(int64_t jobs) { return round_size(jobs, 1); }

int64_t round_length(int64_t length) { return round_size(length, 8); }
