#include "daemon/worker/jobs/operand.h"

#include "proto/types.h"

static bool inspect_tensor(struct operand *operand, const char *what, struct error *error) {
    const struct resident *resident = operand->claim->resident;
    const Cld__Operand *wire = operand->wire;
    operand->type = resident->type;
    operand->shape = resident->shape;
    operand->size = resident->size;
    if (operand->shared) operand->host = operand->shared->bytes;
    return !operand->view || (read_shape(resident->type, wire->n_dims, wire->dims, &operand->shape,
                                         &operand->size, what, error) &&
                              view_init(operand->view, wire->view, &operand->shape,
                                        type_size(resident->type), resident->size, what, error));
}

static bool inspect_region(struct operand *operand, const char *what, struct error *error) {
    const Cld__Region *region = operand->wire->region;
    operand->host = operand->shared->bytes + region->offset;
    if (region->offset % type_size(operand->type))
        return error_set(error, CLD_INVALID, "%s does not start at a multiple of its element size",
                         what);
    return region->size >= operand->size ||
           error_set(error, CLD_INVALID, "%s needs %zu bytes, and its region has %zu", what,
                     operand->size, (size_t)region->size);
}

bool operand_inspect(struct operand *operand, enum operand_use use, const char *what,
                     struct error *error) {
    const Cld__Operand *wire = operand->wire;
    if (operand->claim) {
        operand->claim->read_count += use != OPERAND_OUTPUT;
        return inspect_tensor(operand, what, error);
    }
    if (wire->view) return error_set(error, CLD_INVALID, "%s is a view, but not of a tensor", what);
    operand->type = wire->type;
    if (!read_shape(wire->type, wire->n_dims, wire->dims, &operand->shape, &operand->size, what,
                    error))
        return false;
    if (use == OPERAND_SHAPE_ONLY) return true;
    if (operand->shared) return inspect_region(operand, what, error);
    if (use == OPERAND_OUTPUT)
        return error_set(error, CLD_INVALID, "%s is neither a tensor nor shared memory", what);
    size_t size = wire->place_case == CLD__OPERAND__PLACE_DATA ? wire->data.len : 0;
    operand->host = size ? (char *)wire->data.data : NULL;
    return size == operand->size || error_set(error, CLD_INVALID, "%s needs %zu bytes, and has %zu",
                                              what, operand->size, size);
}

static const struct shared_memory *shared_memory_of(const struct operand *operand) {
    return operand->claim && operand->view ? operand->claim->resident->shared : operand->shared;
}

bool operands_overlap(const struct operand *a, const struct operand *b) {
    if (a->claim && a->claim == b->claim) return true;
    return shared_memory_of(a) && shared_memory_of(a) == shared_memory_of(b) &&
           (a->view || b->view || (a->host < b->host + b->size && b->host < a->host + a->size));
}
