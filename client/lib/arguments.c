// The plain values of the API: statuses, types, shapes and descriptions of data.
#include "client/lib/arguments.h"

#include <string.h>

#include "proto/types.h"

const char *cld_version(void) { return CLD_RELEASE; }

const char *cld_status_name(cld_status status) {
    switch (status) {
    case CLD_OK: return "ok";
    case CLD_INVALID: return "invalid";
    case CLD_UNSUPPORTED: return "unsupported";
    case CLD_DENIED: return "denied";
    case CLD_OVER_QUOTA: return "over quota";
    case CLD_BUSY: return "busy";
    case CLD_DEADLINE: return "deadline passed";
    case CLD_CANCELLED: return "cancelled";
    case CLD_DEVICE_LOST: return "device lost";
    case CLD_DISCONNECTED: return "disconnected";
    case CLD_NO_MEMORY: return OUT_OF_MEMORY;
    case CLD_INTERNAL: return "internal error";
    case CLD_PENDING: return "pending";
    case CLD_INTERRUPTED: return "interrupted";
    default: return "unknown status";
    }
}

int32_t cld_status_can_retry(cld_status status) {
    switch (status) {
    case CLD_OVER_QUOTA:
    case CLD_BUSY:
    case CLD_DEADLINE:
    case CLD_DEVICE_LOST:
    case CLD_DISCONNECTED:
    case CLD_NO_MEMORY:
    case CLD_PENDING:
    case CLD_INTERRUPTED: return 1;
    default: return 0;
    }
}

const char *cld_type_name(cld_type type) { return type_name(type); }

size_t cld_type_size(cld_type type) { return type_size(type); }

cld_shape cld_shape_of(int32_t rank, const int64_t *dims) { return (cld_shape){rank, dims}; }

int64_t cld_shape_count(cld_shape shape) {
    if (shape.rank < 0 || (shape.rank && !shape.dims)) return -1;
    int64_t count = 1;
    bool empty = false, overflowed = false;
    for (int32_t i = 0; i < shape.rank; i++) {
        if (shape.dims[i] < 0) return -1;
        empty |= shape.dims[i] == 0;
        overflowed |= __builtin_mul_overflow(count, shape.dims[i], &count);
    }
    return overflowed && !empty ? -1 : count;
}

cld_data cld_host(cld_type type, cld_shape shape, const void *elements) {
    return cld_host_strided(type, shape, elements, NULL);
}

cld_data cld_host_strided(cld_type type, cld_shape shape, const void *elements,
                          const int64_t *strides) {
    return (cld_data){CLD_PLACE_HOST, type, shape, .elements = elements, .strides = strides};
}

cld_data cld_in_shared(cld_type type, cld_shape shape, cld_shared *shared, size_t offset) {
    return (cld_data){CLD_PLACE_SHARED, type, shape, .object = shared, .offset = offset};
}

cld_data cld_in_tensor(cld_tensor *tensor) {
    return (cld_data){CLD_PLACE_TENSOR, .object = tensor};
}

cld_data cld_view(cld_tensor *tensor, cld_shape shape, uint64_t offset, const int64_t *strides) {
    return (cld_data){CLD_PLACE_VIEW, .shape = shape, .strides = strides, .object = tensor,
                      .offset = offset};
}

// cld_data has no fields for an origin, so `elements` holds its indices and `offset` its rank.
cld_data cld_rectangle(cld_tensor *tensor, cld_shape origin, cld_shape shape) {
    return (cld_data){CLD_PLACE_RECTANGLE, .shape = shape, .elements = origin.dims,
                      .object = tensor, .offset = (uint64_t)origin.rank};
}

cld_bindings cld_bind(size_t count, const cld_binding *items) {
    return (cld_bindings){count, items};
}

static const char *tensor_problem(cld_type type, cld_shape shape, size_t *bytes) {
    if (!type_size(type)) return "has no valid element type";
    if (shape.rank < 0) return "needs a known number of dimensions";
    if (shape.rank && !shape.dims) return "has NULL for its dimensions";
    for (int32_t i = 0; i < shape.rank; i++)
        if (shape.dims[i] < 0) return "has an open or negative dimension";
    return tensor_bytes(type, (size_t)shape.rank, shape.dims, bytes) ? NULL : "is too large";
}

bool measure_tensor(const char *role, const char *name, cld_type type, cld_shape shape,
                    size_t *bytes, struct error *error) {
    bool too_deep = shape.rank > MAX_WIRE_RANK;
    const char *problem =
        too_deep ? "has more dimensions than cld supports" : tensor_problem(type, shape, bytes);
    if (!problem) return true;
    cld_status status = too_deep ? CLD_UNSUPPORTED : CLD_INVALID;
    return name ? error_set(error, status, "%s \"%s\" %s", role, name, problem)
                : error_set(error, status, "%s %s", role, problem);
}

// Walks the dimensions from `axis` to `end`, copying `run` bytes at each step.
static char *copy_runs(char *target, const char *source, const cld_data *data, int32_t axis,
                       int32_t end, size_t run) {
    if (axis == end) return mempcpy(target, source, run);
    for (int64_t i = 0; i < data->shape.dims[axis]; i++)
        target = copy_runs(target, source + i * data->strides[axis], data, axis + 1, end, run);
    return target;
}

void gather_elements(void *target, const cld_data *source) {
    // The trailing dimensions that are dense make one run.
    const int64_t *dims = source->shape.dims;
    int64_t run = (int64_t)type_size(source->type);
    int32_t end = source->shape.rank;
    while (end && (!source->strides || source->strides[end - 1] == run || dims[end - 1] == 1))
        run *= dims[--end];
    copy_runs(target, source->elements, source, 0, end, (size_t)run);
}
