// Reading and writing elements at positions that a tensor gives.
#include <inttypes.h>

#include "daemon/compiler/onnx/operator.h"

// x as [before, axis, after], the form that scatter works on.
static tensor around_axis(tensor x, int axis) {
    return merge_axes(merge_axes(x, axis + 1, rank_of(x)), 0, axis);
}

static tensor lower_gather(struct operator_call *call) {
    tensor x = input(call, 0);
    int axis = axis_attribute(call, "axis", 0, rank_of(x));
    tensor indices = check_index(input(call, 1), size_of(x, axis));
    if (rank_of(indices) == 0 && indices->known) return pick(x, axis, indices->known->whole);
    return gather(x, indices, axis);
}

static tensor lower_gather_elements(struct operator_call *call) {
    tensor x = input(call, 0);
    int axis = axis_attribute(call, "axis", 0, rank_of(x));
    return gather_elements(x, check_index(input(call, 1), size_of(x, axis)), axis);
}

// What GatherND and ScatterND address: x as a matrix of slices, and a row of it for each tuple.
struct addressed_slices {
    tensor matrix, rows;
    struct shape selected; // The tuples' axes, then those of a slice.
};

static struct addressed_slices address(struct operator_call *call, tensor x, tensor tuples,
                                       int64_t batch_rank) {
    int64_t length = size_of(tuples, -1);
    if (batch_rank < 0 || batch_rank >= rank_of(tuples) || batch_rank + length > rank_of(x))
        refuse(call, "indices of shape %s do not fit %s", shape_of(tuples), shape_of(x));
    struct shape shape = tuples->shape;
    shape.rank--;
    tensor rows = broadcast(integer(call->graph, 0), shape);
    int addressed = (int)(batch_rank + length);
    for (int i = 0; i < addressed; i++) {
        if (i < batch_rank)
            graph_match(call->graph, size_of(x, i), shape.dims[i], "batch sizes differ", x, tuples);
        tensor index = i < batch_rank
                           ? coordinate(call->graph, shape, i)
                           : check_index(pick(tuples, -1, i - batch_rank), size_of(x, i));
        rows = i ? add(multiply(rows, integer(call->graph, size_of(x, i))), index)
                 : broadcast(index, shape);
    }
    for (int i = addressed; i < rank_of(x); i++) append_dim(call->graph, &shape, size_of(x, i));
    return (struct addressed_slices){merge_axes(merge_axes(x, addressed, rank_of(x)), 0, addressed),
                                     flatten(rows), shape};
}

static tensor lower_gather_nd(struct operator_call *call) {
    struct addressed_slices slices =
        address(call, input(call, 0), input(call, 1), int_attribute(call, "batch_dims", 0));
    return reshape(gather(slices.matrix, slices.rows, 0), slices.selected);
}

static enum primitive scatter_reduction(struct operator_call *call, tensor x) {
    static const enum primitive on_numbers[] = {COPY, ADD, MULTIPLY, MAXIMUM, MINIMUM};
    static const enum primitive on_bools[] = {COPY, MAXIMUM, MINIMUM, MAXIMUM, MINIMUM};
    int choice = choice_attribute(call, "reduction", "none add mul max min");
    return x->type == CLD_BOOL ? on_bools[choice] : on_numbers[choice];
}

static void check_updates(struct operator_call *call, tensor updates, struct shape shape) {
    tensor expected = broadcast(like(updates, 0), shape);
    graph_match(call->graph, shape.rank, rank_of(updates), "ranks differ", expected, updates);
    for (int i = 0; i < shape.rank; i++)
        graph_match(call->graph, shape.dims[i], size_of(updates, i), "the updates do not fit",
                    expected, updates);
}

static tensor lower_scatter_nd(struct operator_call *call) {
    tensor x = input(call, 0), updates = input(call, 2);
    struct addressed_slices slices = address(call, x, input(call, 1), 0);
    check_updates(call, updates, slices.selected);
    updates = reshape(updates, SHAPE(1, count_of(slices.rows), size_of(slices.matrix, 1)));
    tensor y = scatter(scatter_reduction(call, x), unsqueeze(slices.matrix, AXIS(0)),
                       unsqueeze(slices.rows, AXIS(1)), updates);
    return reshape(y, x->shape);
}

static tensor lower_scatter_elements(struct operator_call *call) {
    tensor x = input(call, 0), indices = input(call, 1), updates = input(call, 2);
    int axis = axis_attribute(call, "axis", 0, rank_of(x));
    check_updates(call, updates, indices->shape);
    graph_match(call->graph, rank_of(x), rank_of(indices), "ranks differ", x, indices);

    // The indices may cover only a corner of the other axes. The rest is padded with the index -1,
    // which scatter skips.
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    for (int i = 0; i < rank_of(x); i++) {
        if (i != axis) after[i] = size_of(x, i) - size_of(indices, i);
        if (after[i] < 0)
            graph_match(call->graph, size_of(x, i), size_of(indices, i), "sizes differ", x,
                        indices);
    }
    indices = pad(check_index(indices, size_of(x, axis)), before, after, integer(call->graph, -1));
    updates = pad(updates, before, after, like(updates, 0));
    tensor y = scatter(scatter_reduction(call, x), around_axis(x, axis), around_axis(indices, axis),
                       around_axis(updates, axis));
    return reshape(y, x->shape);
}

static tensor lower_tensor_scatter(struct operator_call *call) {
    tensor cache = input(call, 0), update = input(call, 1), starts = optional_input(call, 2);
    int axis = axis_attribute(call, "axis", -2, rank_of(cache));
    if (axis == 0) refuse(call, "the axis of the sequence cannot be that of the batch");
    int64_t capacity = size_of(cache, axis), length = size_of(update, axis);
    if (length > capacity)
        graph_match(call->graph, capacity, length, "the update is too long", cache, update);
    struct shape shape = cache->shape;
    shape.dims[axis] = length;
    check_updates(call, update, shape);

    tensor places = coordinate(call->graph, shape, axis);
    if (starts) places = add(places, unsqueeze(flatten(starts), AXES(1, shape.rank)));
    bool circular = choice_attribute(call, "mode", "linear circular");
    places = circular ? modulo(places, integer(call->graph, capacity))
                      : check_index(places, MAX(capacity, 1));
    tensor y = scatter(COPY, around_axis(cache, axis), around_axis(broadcast(places, shape), axis),
                       around_axis(update, axis));
    return reshape(y, cache->shape);
}

static tensor lower_one_hot(struct operator_call *call) {
    tensor indices = cast(input(call, 0), CLD_I64), values = reshape(input(call, 2), SHAPE(2));
    int64_t depth = host_int(call, input(call, 1));
    if (depth < 0) refuse(call, "the depth is %" PRId64, depth);
    int axis = axis_attribute(call, "axis", -1, rank_of(indices) + 1);
    tensor from_end = add(indices, integer(call->graph, depth));
    indices = unsqueeze(where(less(indices, like(indices, 0)), from_end, indices), AXIS(axis));
    struct shape shape = indices->shape;
    shape.dims[axis] = depth;
    tensor hot = equal(indices, coordinate(call->graph, shape, axis));
    return where(hot, pick(values, 0, 1), pick(values, 0, 0));
}

OPERATOR_FAMILY(indexing) = {
    {"Gather", lower_gather, 2, 2, 1, "axis"},
    {"GatherElements", lower_gather_elements, 2, 2, 1, "axis"},
    {"GatherND", lower_gather_nd, 2, 2, 1, "batch_dims"},
    {"OneHot", lower_one_hot, 3, 3, 1, "axis"},
    {"Scatter", lower_scatter_elements, 3, 3, 1, "axis"},
    {"ScatterElements", lower_scatter_elements, 3, 3, 1, "axis reduction"},
    {"ScatterND", lower_scatter_nd, 3, 3, 1, "reduction"},
    {"TensorScatter", lower_tensor_scatter, 2, 3, 1, "axis mode"},
    {0},
};
