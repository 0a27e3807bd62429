#include "daemon/worker/jobs/signature.h"

#include <inttypes.h>
#include <string.h>

#include "cld_kernel.h"
#include "daemon/worker/jobs/arguments.h"
#include "proto/types.h"

int signature_find(const Cld__Build *build, const Cld__Call *call, struct error *error) {
    for (size_t i = 0; i < build->n_kernels; i++) {
        const Cld__Kernel *kernel = build->kernels[i];
        if (strcmp(kernel->name, call->kernel) != 0) continue;
        if (kernel->n_parameters == call->n_arguments) return (int)i;
        error_set(error, CLD_INVALID, "%s takes %zu arguments, not %zu", kernel->name,
                  kernel->n_parameters, call->n_arguments);
        return -1;
    }
    struct text names = {0};
    for (size_t i = 0; i < build->n_kernels; i++)
        text_add(&names, "%s%s", i ? ", " : "", build->kernels[i]->name);
    error_set(error, CLD_INVALID, "the source has no kernel \"%.*s\"; it has %s",
              CLIPPED(call->kernel, 200), text_string(&names));
    text_deinit(&names);
    return -1;
}

// OpenCL C has no bool in memory, no bf16 and no storage type, and needs an extension to compute
// with half.
static bool has_type(const Cld__Parameter *parameter, cld_type type) {
    cld_type wanted = (cld_type)parameter->type;
    return !wanted || wanted == type || (type == CLD_BOOL && type_size(wanted) == 1) ||
           (type_is_storage(type) && wanted == CLD_U8) ||
           ((type == CLD_F16 || type == CLD_BF16) && wanted == CLD_U16);
}

static bool is_value_for(const Cld__Parameter *parameter, const struct operand *value) {
    size_t count = value->size / type_size(value->type);
    return has_type(parameter, value->type) && count && !value->claim && !value->shared &&
           (!parameter->type || count == parameter->width || (count == 4 && parameter->width == 3));
}

static bool is_image(const struct shape *shape) {
    int64_t channels = shape->rank == 3 ? shape->dims[2] : 1;
    return (shape->rank == 2 || shape->rank == 3) && shape_count(shape) &&
           (channels == 1 || channels == 2 || channels == 4);
}

static bool is_sampler(uint32_t flags) {
    const uint32_t repeats = CLD_SAMPLER_REPEAT | CLD_SAMPLER_MIRROR;
    return flags < 2 * CLD_SAMPLER_MIRROR &&
           __builtin_popcount(flags & (repeats | CLD_SAMPLER_BORDER)) <= 1 &&
           (!(flags & repeats) || flags & CLD_SAMPLER_NORMALIZED);
}

// What the argument should have been, or NULL.
static const char *find_fault(const Cld__Parameter *parameter, const Cld__Argument *argument,
                              const struct operand *operand) {
    switch ((int)parameter->kind) {
    case CLD_PARAMETER_BUFFER:
        return argument_is_memory(argument) && has_type(parameter, operand->type)
                   ? NULL
                   : "a buffer of that type";
    case CLD_PARAMETER_LOCAL:
        return argument->kind == ARGUMENT(LOCAL) && argument->bytes
                   ? NULL
                   : "a number of bytes of local memory";
    case CLD_PARAMETER_IMAGE:
        if (strcmp(parameter->type_name, "image2d_t") != 0)
            return "a kind of image that cld does not have";
        return argument_is_memory(argument) && is_image(&operand->shape)
                   ? NULL
                   : "data of [height,width] or [height,width,1, 2 or 4]";
    case CLD_PARAMETER_SAMPLER:
        if (argument->kind != ARGUMENT(SAMPLER)) return "a sampler";
        return is_sampler(argument->flags)
                   ? NULL
                   : "one rule for the edge, and normalized coordinates if it repeats";
    default:
        return argument->kind == ARGUMENT(VALUE) && is_value_for(parameter, operand)
                   ? NULL
                   : "a value of that type from the host";
    }
}

static bool check_argument(const Cld__Kernel *kernel, size_t index, const Cld__Argument *argument,
                           const struct operand *operand, struct error *error) {
    const Cld__Parameter *parameter = kernel->parameters[index];
    const char *wanted = find_fault(parameter, argument, operand);
    if (!wanted) return true;
    struct arena arena = {0};
    const char *given =
        argument->kind == ARGUMENT(LOCAL)
            ? arena_format(&arena, "%" PRIu64 " bytes of local memory", argument->bytes)
        : argument->kind == ARGUMENT(SAMPLER)
            ? arena_format(&arena, "a sampler with flags %" PRIu32, argument->flags)
            : arena_format(&arena, "%s of %s%s",
                           argument_is_memory(argument) ? "a buffer" : "a value",
                           type_name(operand->type), shape_text(&arena, &operand->shape));
    error_set(error, CLD_INVALID, "%s: argument %zu, %s %s, needs %s, not %s", kernel->name, index,
              parameter->type_name, parameter->name, wanted, given);
    arena_deinit(&arena);
    return false;
}

static bool check_range(const Cld__Kernel *kernel, const Cld__Call *call, struct grid *grid,
                        struct error *error) {
    size_t rank = call->n_global;
    if (rank < 1 || rank > LENGTH(grid->global) || (call->n_local && call->n_local != rank) ||
        (call->n_offset && call->n_offset != rank))
        return error_set(
            error, CLD_INVALID,
            "%s: a range has 1 to 3 sizes, and as many local sizes and offsets, or none",
            kernel->name);
    *grid = (struct grid){(unsigned)rank};
    double items = 1, group = 1;
    for (size_t i = 0; i < rank; i++) {
        int64_t global = call->global[i], local = call->n_local ? call->local[i] : 1,
                offset = call->n_offset ? call->offset[i] : 0;
        items *= (double)global;
        group *= (double)local;
        if (global < 0 || local < 1 || offset < 0 || items > MAX_TENSOR_BYTES ||
            offset > MAX_TENSOR_BYTES)
            return error_set(error, CLD_INVALID,
                             "%s: the range has a size or offset that is negative or too large, or "
                             "a local size of 0",
                             kernel->name);
        if (global % local)
            return error_set(error, CLD_INVALID,
                             "%s: the global size %" PRId64
                             " is no multiple of the local size %" PRId64,
                             kernel->name, global, local);
        grid->global[i] = global;
        grid->local[i] = call->n_local ? local : 0;
        grid->offset[i] = offset;
    }
    return group <= (double)kernel->max_group_size ||
           error_set(error, CLD_INVALID,
                     "%s: a group has at most %" PRIu64 " items on this device, not %.0f",
                     kernel->name, kernel->max_group_size, group);
}

bool signature_check(const Cld__Kernel *kernel, const Cld__Call *call,
                     const struct operand *operands, size_t local_memory, struct grid *grid,
                     struct error *error) {
    double local_bytes = 0;
    for (size_t i = 0; i < call->n_arguments; i++) {
        if (!check_argument(kernel, i, call->arguments[i], &operands[i], error)) return false;
        if (call->arguments[i]->kind == ARGUMENT(LOCAL))
            local_bytes += (double)call->arguments[i]->bytes;
    }
    // NVIDIA lets a kernel declare more than it admits to having.
    if (local_bytes && local_bytes + (double)kernel->local_memory > (double)local_memory)
        return error_set(error, CLD_INVALID,
                         "%s: it needs %.0f bytes of local memory, and the device has %zu",
                         kernel->name, local_bytes + (double)kernel->local_memory, local_memory);
    return check_range(kernel, call, grid, error);
}
