// Operators that choose elements by their values. Where the data decides how many are chosen, only
// that count is read back to the host.
#include <inttypes.h>

#include "daemon/compiler/onnx/operator.h"
#include "daemon/compiler/onnx/operators/creation.h"
#include "daemon/compiler/onnx/operators/reduction.h"

static tensor lower_top_k(struct operator_call *call) {
    tensor x = input(call, 0);
    int axis = axis_attribute(call, "axis", -1, rank_of(x));
    int64_t k = call->opset < 10 ? required_int(call, "k") : host_int(call, input(call, 1));
    if (k < 0 || k > size_of(x, axis))
        refuse(call, "k is %" PRId64 ", for axis %d of %s", k, axis, shape_of(x));
    bool largest = int_attribute(call, "largest", 1);
    tensor indices = k == 1 && largest ? position_of_extreme(MAXIMUM, x, axis)
                                       : slice(argsort(x, axis, largest), axis, 0, k, 1);
    set_output(call, 1, indices);
    return gather_elements(x, indices, axis);
}

// A list of `count` copies of `initial`, into which each of `values` is combined at its place.
static tensor collect(enum primitive combine, int64_t count, int64_t initial, tensor places,
                      tensor values) {
    tensor list = broadcast(integer(places->graph, initial), SHAPE(1, count, 1));
    places = unsqueeze(places, AXIS(0) | AXIS(2));
    values = broadcast(reshape(values, SHAPE(count_of(values), 1)), places->shape);
    return flatten(scatter(combine, list, places, values));
}

// The row-major positions of the elements that are not 0.
static tensor nonzero_positions(struct operator_call *call, tensor x) {
    tensor chosen = flatten(cast(x, CLD_BOOL)), ones = cast(chosen, CLD_I64);
    int64_t count = host_int(call, reduce(ADD, ones, AXIS(0)));
    tensor places = where(chosen, plus(scan(ADD, ones, 0), -1), integer(call->graph, -1));
    return collect(COPY, count, 0, places, iota(call->graph, count_of(x)));
}

static tensor lower_non_zero(struct operator_call *call) {
    tensor x = input(call, 0);
    struct layout layout = layout_dense(&x->shape);
    tensor strides = integer_list(call, (struct ints){rank_of(x), layout.strides});
    tensor sizes = integer_list(call, (struct ints){rank_of(x), layout.shape.dims});
    return binary(REMAINDER, divide(nonzero_positions(call, x), unsqueeze(strides, AXIS(1))),
                  unsqueeze(sizes, AXIS(1)));
}

// With no axis, Compress and Unique see their input as a list.
static tensor along_axis(struct operator_call *call, int *axis) {
    tensor x = has_attribute(call, "axis") ? input(call, 0) : flatten(input(call, 0));
    *axis = axis_attribute(call, "axis", 0, rank_of(x));
    return x;
}

// Conditions past the end of the axis are ignored.
static tensor lower_compress(struct operator_call *call) {
    int axis;
    tensor x = along_axis(call, &axis), conditions = flatten(input(call, 1));
    conditions = slice(conditions, 0, 0, MIN(count_of(conditions), size_of(x, axis)), 1);
    return gather(x, nonzero_positions(call, conditions), axis);
}

// For each of `keys` [n,m], how many distinct values of its column are smaller. NaNs are one value.
static tensor rank_in_columns(tensor keys) {
    tensor order = argsort(keys, 0, false), sorted = gather_elements(keys, order, 0);
    tensor previous = gather(sorted, plus(iota(keys->graph, size_of(keys, 0)), -1), 0);
    tensor rises = logical_not(binary(OR, equal(sorted, previous), is_nan(previous)));
    tensor ranks = unsqueeze(scan(ADD, cast(rises, CLD_I64), 0), AXIS(0));
    return pick(scatter(COPY, broadcast(like(ranks, 0), ranks->shape), order, ranks), 0, 0);
}

// As rank_in_columns, for whole rows. Two neighbouring ranks make one key, which halves the columns
// each time.
static tensor rank_rows(tensor rows) {
    if (size_of(rows, 1) == 0) return broadcast(integer(rows->graph, 0), SHAPE(size_of(rows, 0)));
    tensor ranks = rank_in_columns(rows), radix = integer(rows->graph, size_of(rows, 0));
    while (size_of(ranks, 1) > 1) {
        tensor pairs =
            split_axis(pad_axis(ranks, 1, 0, size_of(ranks, 1) % 2, like(ranks, 0)), 1, 2);
        ranks = rank_in_columns(add(multiply(pick(pairs, 2, 0), radix), pick(pairs, 2, 1)));
    }
    return flatten(ranks);
}

static tensor lower_unique(struct operator_call *call) {
    int axis;
    tensor x = along_axis(call, &axis), zero = integer(call->graph, 0);
    int64_t length = size_of(x, axis);
    tensor groups = rank_rows(merge_axes(move_axis(x, axis, 0), 1, rank_of(x)));
    int64_t count = host_int(call, maximum(reduce(MAXIMUM, plus(groups, 1), AXIS(0)), zero));
    tensor firsts = collect(MINIMUM, count, length, groups, iota(call->graph, length));
    if (!int_attribute(call, "sorted", 1)) {
        tensor order = argsort(firsts, 0, false);
        firsts = gather(firsts, order, 0);
        groups = gather(collect(COPY, count, 0, order, iota(call->graph, count)), groups, 0);
    }
    set_output(call, 1, firsts);
    set_output(call, 2, groups);
    set_output(call, 3, collect(ADD, count, 0, groups, integer(call->graph, 1)));
    return gather(x, firsts, axis);
}

OPERATOR_FAMILY(selection) = {
    {"Compress", lower_compress, 2, 2, 1, "axis"},
    {"NonZero", lower_non_zero, 1, 1, 1, ""},
    {"TopK", lower_top_k, 1, 2, 2, "axis k largest sorted"},
    {"Unique", lower_unique, 1, 1, 4, "axis sorted"},
    {0},
};
