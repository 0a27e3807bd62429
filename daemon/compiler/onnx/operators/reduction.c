// The Reduce operators, ArgMax and ArgMin, and running totals.
#include "daemon/compiler/onnx/operators/reduction.h"

#include <math.h>

#include "daemon/compiler/ir/fold.h"
#include "daemon/compiler/onnx/operator.h"

enum reduce_operator {
    MAX_OF,
    MIN_OF,
    SUM,
    PRODUCT,
    MEAN,
    SUM_SQUARE,
    L1,
    L2,
    LOG_SUM,
    LOG_SUM_EXP
};

static tensor log_sum_exp(tensor x, axis_set axes) {
    // Subtracting the maximum keeps exp in range. An infinite maximum would leave NaN, so 0 stands
    // in.
    tensor peak = reduce(MAXIMUM, x, axes);
    peak = where(less(unary(ABS, peak), like(x, INFINITY)), peak, like(x, 0));
    return add(peak, unary(LOG, reduce(ADD, unary(EXP, subtract(x, peak)), axes)));
}

// The root of a u64, rounded down. Newton's step takes f32's estimate to the root or just above it.
static tensor integer_root(tensor x) {
    tensor root = maximum(cast(unary(SQRT, cast(x, CLD_F32)), CLD_U64), like(x, 1));
    root = divide(add(root, divide(x, root)), like(x, 2));
    return subtract(root, cast(less(divide(x, root), root), CLD_U64));
}

// Integers go without f64, which many GPUs lack. The norm is exact while the sum of squares fits 64
// bits. Beyond that it has f32's accuracy.
static tensor l2_norm(tensor x, axis_set axes) {
    tensor estimate =
        unary(SQRT, reduce(ADD, square(type_is_float(x->type) ? x : cast(x, CLD_F32)), axes));
    if (type_is_float(x->type)) return estimate;
    tensor exact = integer_root(reduce(ADD, square(cast(x, CLD_U64)), axes));
    return where(less(estimate, like(estimate, 4.29e9)), exact, cast(estimate, CLD_U64));
}

static tensor apply(enum reduce_operator which, tensor x, axis_set axes) {
    switch (which) {
    case MAX_OF: return reduce(MAXIMUM, x, axes);
    case MIN_OF: return reduce(MINIMUM, x, axes);
    case SUM: return reduce(ADD, x, axes);
    case PRODUCT: return reduce(MULTIPLY, x, axes);
    case MEAN:
        if (!count_of(x)) return reduce(ADD, x, axes); // The mean of nothing is 0.
        return mean(type_is_signed(x->type) ? cast(x, CLD_I64) : x, axes);
    case SUM_SQUARE: return reduce(ADD, square(x), axes);
    case L1: return reduce(ADD, unary(ABS, x), axes);
    case L2: return l2_norm(x, axes);
    case LOG_SUM: return unary(LOG, reduce(ADD, floating(x), axes));
    default: return log_sum_exp(floating(x), axes);
    }
}

static tensor kept_or_dropped(struct operator_call *call, tensor x, axis_set axes) {
    return int_attribute(call, "keepdims", 1) ? x : squeeze(x, axes);
}

static tensor lower_reduce(struct operator_call *call) {
    tensor x = widen(input(call, 0));
    // A scalar may be reduced along axis 0 or -1, and stays a scalar.
    axis_set axes = axes_with_repeats(call, ints_of(call, "axes", 1), MAX(rank_of(x), 1));
    axes &= AXES(0, rank_of(x));
    if (!axes && !int_attribute(call, "noop_with_empty_axes", 0)) axes = AXES(0, rank_of(x));
    return kept_or_dropped(call, as_output(call, apply(call->variant, x, axes)), axes);
}

tensor position_of_extreme(enum primitive extreme, tensor x, int axis) {
    struct graph *graph = x->graph;
    tensor last = integer(graph, size_of(x, axis) - 1);
    tensor found = equal(x, reduce(extreme, x, AXIS(axis)));
    if (type_is_float(x->type)) found = binary(OR, found, is_nan(x));
    return reduce(MINIMUM, where(found, coordinate(graph, x->shape, axis), last), AXIS(axis));
}

tensor position_skipping_nans(enum primitive extreme, tensor x, int axis, bool from_end) {
    struct graph *graph = x->graph;
    tensor numbers = x, none = integer(graph, from_end ? 0 : size_of(x, axis) - 1);
    if (type_is_float(x->type))
        numbers = where(is_nan(x), scalar(graph, x->type, identity_of(extreme, x->type)), x);
    tensor found = equal(x, reduce(extreme, numbers, AXIS(axis)));
    tensor position = reduce(from_end ? MAXIMUM : MINIMUM,
                             where(found, coordinate(graph, x->shape, axis), none), AXIS(axis));
    if (!type_is_float(x->type) || !size_of(x, axis)) return position;
    return where(is_nan(slice(x, axis, 0, 1, 1)), integer(graph, 0), position);
}

static tensor lower_arg(struct operator_call *call) {
    tensor x = input(call, 0);
    int axis = axis_attribute(call, "axis", 0, MAX(rank_of(x), 1));
    if (rank_of(x) == 0) return integer(call->graph, 0);
    if (size_of(x, axis) == 0) refuse(call, "axis %d of %s is empty", axis, shape_of(x));
    bool from_end = int_attribute(call, "select_last_index", 0);
    tensor position = position_skipping_nans(call->variant, x, axis, from_end);
    return kept_or_dropped(call, position, AXIS(axis));
}

static tensor lower_running_total(struct operator_call *call) {
    tensor x = widen(input(call, 0));
    int axis = resolve_axis(call->graph, host_int(call, input(call, 1)), rank_of(x));
    bool reverse = int_attribute(call, "reverse", 0);
    if (reverse) x = flip(x, axis);
    if (int_attribute(call, "exclusive", 0))
        x = pad_axis(x, axis, 1, -1,
                     scalar(call->graph, x->type, identity_of(call->variant, x->type)));
    x = scan(call->variant, x, axis);
    return as_output(call, reverse ? flip(x, axis) : x);
}

#define REDUCING "axes keepdims noop_with_empty_axes"

OPERATOR_FAMILY(reduction) = {
    {"ArgMax", lower_arg, 1, 1, 1, "axis keepdims select_last_index", MAXIMUM},
    {"ArgMin", lower_arg, 1, 1, 1, "axis keepdims select_last_index", MINIMUM},
    {"CumProd", lower_running_total, 2, 2, 1, "exclusive reverse", MULTIPLY},
    {"CumSum", lower_running_total, 2, 2, 1, "exclusive reverse", ADD},
    {"ReduceL1", lower_reduce, 1, 2, 1, REDUCING, L1},
    {"ReduceL2", lower_reduce, 1, 2, 1, REDUCING, L2},
    {"ReduceLogSum", lower_reduce, 1, 2, 1, REDUCING, LOG_SUM},
    {"ReduceLogSumExp", lower_reduce, 1, 2, 1, REDUCING, LOG_SUM_EXP},
    {"ReduceMax", lower_reduce, 1, 2, 1, REDUCING, MAX_OF},
    {"ReduceMean", lower_reduce, 1, 2, 1, REDUCING, MEAN},
    {"ReduceMin", lower_reduce, 1, 2, 1, REDUCING, MIN_OF},
    {"ReduceProd", lower_reduce, 1, 2, 1, REDUCING, PRODUCT},
    {"ReduceSum", lower_reduce, 1, 2, 1, REDUCING, SUM},
    {"ReduceSumSquare", lower_reduce, 1, 2, 1, REDUCING, SUM_SQUARE},
    {0},
};
