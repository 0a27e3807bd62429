#include "daemon/compiler/onnx/excess_precision.h"

#include <string.h>

#include "daemon/compiler/onnx/model.h"

#define STARTING_OPERATORS                                                                         \
    "Pow ReduceSum ReduceMean ReduceSumSquare ReduceL1 ReduceL2 GlobalAveragePool"
#define CONTINUING_OPERATORS                                                                       \
    "Add Sub Mul Div Sum Mean Max Min Clip Neg Abs Sqrt Reciprocal Log ReduceMax ReduceMin"

static bool is_short_float(cld_type type) { return type_widened(type) != type; }

static tensor under_views(tensor x) { return memory_of(x, &(struct layout){0}); }

tensor cast_keeping_precision(tensor x, cld_type type) {
    tensor rounded = cast(x, type), base = under_views(rounded);
    if (rounded == x) return x;
    if (base->primitive == CAST) base->unrounded = base->operands[0];
    else if (base == rounded) base->unrounded = x; // The cast was folded.
    return rounded;
}

static tensor widest_value(tensor x) {
    struct layout layout;
    tensor base = memory_of(x, &layout);
    if (!base->unrounded) return widen(x);
    return base == x ? base->unrounded : view(base->unrounded, layout);
}

// The elements of x that are not repeats made by broadcasting.
static int64_t distinct_count(tensor x) {
    struct layout layout;
    memory_of(x, &layout);
    int64_t count = 1;
    for (int i = 0; i < layout.shape.rank; i++)
        if (layout.strides[i]) count *= layout.shape.dims[i];
    return count;
}

// The element counts of the largest operand with excess precision and of the largest without, or 0.
// Constants do not count.
struct operand_sizes {
    int64_t unrounded, plain;
};

static struct operand_sizes operand_sizes_of(const struct operator_call *call) {
    struct operand_sizes sizes = {0};
    for (size_t i = 0; i < call->input_count; i++) {
        tensor x = call->inputs[i];
        if (!x || !is_short_float(x->type)) continue;
        if (under_views(x)->unrounded) sizes.unrounded = MAX(sizes.unrounded, distinct_count(x));
        else if (!x->constant) sizes.plain = MAX(sizes.plain, distinct_count(x));
    }
    return sizes;
}

// Widening would hide from the builder that the types differ.
static bool mixes_float_types(const struct operator_call *call) {
    for (size_t i = 1; i < call->input_count; i++) {
        tensor x = call->inputs[i];
        if (x && type_is_float(x->type) && x->type != call->inputs[0]->type) return true;
    }
    return false;
}

static bool needs_excess_precision(const struct operator_call *call, const char *name) {
    if (!call->input_count || !call->inputs[0] || !is_short_float(call->inputs[0]->type))
        return false;
    if (word_index(STARTING_OPERATORS, name) >= 0) return true;
    if (!strcmp(name, "Mul") && call->inputs[0] == call->inputs[1]) return true;
    if (word_index(CONTINUING_OPERATORS, name) < 0 || mixes_float_types(call)) return false;
    // Two tensors of one size, as in a residual connection, end the chain. Scalars cost nothing.
    struct operand_sizes sizes = operand_sizes_of(call);
    return sizes.unrounded && (sizes.unrounded != sizes.plain || sizes.plain == 1);
}

tensor lower_with_excess_precision(struct operator_call *call, const struct operator_info *info) {
    if (!needs_excess_precision(call, info->name)) return info->lower(call);
    cld_type type = call->inputs[0]->type;
    struct operand_sizes sizes = operand_sizes_of(call);
    for (size_t i = 0; i < call->input_count; i++)
        if (call->inputs[i]) call->inputs[i] = widest_value(call->inputs[i]);
    tensor result = info->lower(call);
    // A tensor less its mean has two readers, and would otherwise be stored in f32.
    if (!strcmp(info->name, "Sub") && sizes.plain > sizes.unrounded) recomputed(result);
    return cast_keeping_precision(result, type);
}
