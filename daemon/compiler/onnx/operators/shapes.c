// Operators that rearrange, cut, join and pad tensors. Most are views, and copy nothing.
#include "daemon/compiler/onnx/operators/shapes.h"

#include <inttypes.h>

#include "daemon/compiler/onnx/operator.h"

static struct ints required_list(struct operator_call *call, const char *name, size_t input_index) {
    struct ints list = ints_of(call, name, input_index);
    if (!list.items) refuse(call, "\"%s\" is missing", name);
    return list;
}

static void check_length(struct operator_call *call, const char *name, struct ints list,
                         size_t length) {
    if (list.count != length)
        refuse(call, "\"%s\" has %zu values, not %zu", name, list.count, length);
}

// The distinct axes that a list names, in its order; the first `count` if it was not given.
static struct ints listed_axes(struct operator_call *call, struct ints axes, size_t count,
                               int rank) {
    if (axes.items) count = axes.count;
    int64_t *items = ARENA_NEW(&call->graph->arena, int64_t, count);
    for (size_t i = 0; i < count; i++)
        items[i] = resolve_axis(call->graph, axes.items ? axes.items[i] : (int64_t)i, rank);
    axes = (struct ints){count, items};
    axes_from(call, axes, rank);
    return axes;
}

// The same elements in another shape

static tensor lower_reshape(struct operator_call *call) {
    tensor x = input(call, 0);
    struct shape shape = shape_from(call, required_list(call, "shape", 1));
    bool zero_copies = !int_attribute(call, "allowzero", 0);
    int open = -1;
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] == 0 && zero_copies) shape.dims[i] = size_of(x, i);
        if (shape.dims[i] != -1) continue;
        if (open >= 0) refuse(call, "more than one dimension is -1");
        open = i;
        shape.dims[i] = 1;
    }
    graph_check_shape(call->graph, x->type, &shape);
    if (open >= 0) {
        if (shape_count(&shape) == 0) refuse(call, "-1 has no meaning beside a dimension of 0");
        shape.dims[open] = count_of(x) / shape_count(&shape);
    }
    return reshape(x, shape);
}

static tensor lower_flatten(struct operator_call *call) {
    tensor x = input(call, 0);
    int rank = rank_of(x);
    int axis =
        int_attribute(call, "axis", 1) == rank ? rank : axis_attribute(call, "axis", 1, rank);
    return merge_axes(merge_axes(x, axis, rank), 0, axis);
}

static tensor lower_squeeze(struct operator_call *call) {
    tensor x = input(call, 0);
    struct ints listed = ints_of(call, "axes", 1);
    axis_set axes = axes_with_repeats(call, listed, rank_of(x));
    for (int i = 0; !listed.count && i < rank_of(x); i++)
        if (size_of(x, i) == 1) axes |= AXIS(i);
    return squeeze(x, axes);
}

static tensor lower_unsqueeze(struct operator_call *call) {
    tensor x = input(call, 0);
    struct ints axes = required_list(call, "axes", 1);
    return unsqueeze(x, axes_from(call, axes, rank_of(x) + (int)axes.count));
}

// The same elements in another order

static tensor lower_transpose(struct operator_call *call) {
    tensor x = input(call, 0);
    struct ints given = ints_attribute(call, "perm");
    int rank = rank_of(x), order[MAX_RANK] = {0};
    if (given.items) check_length(call, "perm", given, rank);
    for (int i = 0; i < rank; i++)
        order[i] = given.items ? resolve_axis(call->graph, given.items[i], rank) : rank - 1 - i;
    return permute(x, order);
}

static tensor lower_depth_to_space(struct operator_call *call) {
    tensor x = ranked_input(call, 0, 4);
    int64_t block = required_int(call, "blocksize");
    x = split_axis(split_axis(x, 1, block), 1, block); // [n, c, block, block, h, w]
    if (choice_attribute(call, "mode", "DCR CRD") == 0) {
        x = reshape(
            x, SHAPE(size_of(x, 0), block, block, size_of(x, 1), size_of(x, 4), size_of(x, 5)));
        x = move_axis(x, 3, 1);
    }
    return merge_axes(merge_axes(permute(x, (int[]){0, 1, 4, 2, 5, 3}), 4, 6), 2, 4);
}

static tensor lower_space_to_depth(struct operator_call *call) {
    tensor x = ranked_input(call, 0, 4);
    int64_t block = required_int(call, "blocksize");
    x = split_axis(split_axis(x, 3, block), 2, block); // [n, c, h, block, w, block]
    static const int orders[][6] = {{0, 3, 5, 1, 2, 4}, {0, 1, 3, 5, 2, 4}};
    return merge_axes(permute(x, orders[choice_attribute(call, "mode", "DCR CRD")]), 1, 4);
}

static tensor lower_reverse_sequence(struct operator_call *call) {
    tensor x = input(call, 0), lengths = ranked_input(call, 1, 1);
    int batch = axis_attribute(call, "batch_axis", 1, rank_of(x));
    int time = axis_attribute(call, "time_axis", 0, rank_of(x));
    if (batch == time) refuse(call, "batch_axis and time_axis are the same");
    graph_match(call->graph, size_of(x, batch), count_of(lengths), "batch sizes differ", x,
                lengths);
    lengths = check_index(lengths, size_of(x, time) + 1);
    tensor last = plus(unsqueeze(lengths, AXES(0, rank_of(x)) & ~AXIS(batch)), -1);
    tensor step = coordinate(call->graph, x->shape, time);
    tensor source = where(less_equal(step, last), subtract(last, step), step);
    return gather_elements(x, broadcast(source, x->shape), time);
}

// Repeating

static tensor lower_expand(struct operator_call *call) {
    tensor x = input(call, 0);
    tensor wanted = broadcast(like(x, 0), shape_from(call, host_ints(call, input(call, 1))));
    return broadcast(x, broadcast_shape(x, wanted));
}

static tensor repeat(tensor x, int axis, int64_t count) {
    x = unsqueeze(x, AXIS(axis));
    struct shape shape = x->shape;
    shape.dims[axis] = count;
    return merge_axes(broadcast(x, shape), axis, axis + 2);
}

static tensor lower_tile(struct operator_call *call) {
    tensor x = input(call, 0);
    if (call->opset < 6)
        return repeat(x, resolve_axis(call->graph, host_int(call, input(call, 2)), rank_of(x)),
                      host_int(call, input(call, 1)));
    struct ints repeats = host_ints(call, input(call, 1));
    check_length(call, "repeats", repeats, rank_of(x));
    for (int i = 0; i < rank_of(x); i++) x = repeat(x, i, repeats.items[i]);
    return x;
}

// Cutting and joining

static tensor slice_between(tensor x, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t size = size_of(x, axis);
    if (start < 0) start += size;
    if (end < 0) end += size;
    int64_t direction = step > 0 ? 1 : -1, last = step > 0 ? size : size - 1;
    start = MIN(MAX(start, 0), last);
    end = MIN(MAX(end, MIN(direction, 0)), last);
    int64_t count = (end - start) * direction > 0 ? (end - start - direction) / step + 1 : 0;
    return slice(x, axis, start, count, step);
}

static tensor lower_slice(struct operator_call *call) {
    tensor x = input(call, 0);
    struct ints starts = required_list(call, "starts", 1), ends = required_list(call, "ends", 2);
    struct ints axes = listed_axes(call, ints_of(call, "axes", 3), starts.count, rank_of(x));
    struct ints steps = ints_of(call, "steps", 4);
    check_length(call, "ends", ends, starts.count);
    check_length(call, "axes", axes, starts.count);
    if (steps.items) check_length(call, "steps", steps, starts.count);
    for (size_t i = 0; i < starts.count; i++) {
        int64_t step = steps.items ? steps.items[i] : 1;
        if (step == 0) refuse(call, "a step is 0");
        x = slice_between(x, (int)axes.items[i], starts.items[i], ends.items[i], step);
    }
    return x;
}

static tensor lower_split(struct operator_call *call) {
    tensor x = input(call, 0);
    int axis = axis_attribute(call, "axis", 0, rank_of(x));
    int64_t size = size_of(x, axis), parts = (int64_t)call->output_count, start = 0;
    struct ints sizes = ints_of(call, "split", 1);
    if (int_attribute(call, "num_outputs", parts) != parts)
        refuse(call, "num_outputs is not its number of outputs");
    if (sizes.count) check_length(call, "split", sizes, parts);
    else if (call->opset < 18 && size % parts)
        refuse(call, "axis %d of %s cannot be cut into %" PRId64 " equal parts", axis, shape_of(x),
               parts);

    for (int64_t i = 0; i < parts; i++) {
        int64_t count = sizes.count ? sizes.items[i] : MIN(CEIL_DIV(size, parts), size - start);
        set_output(call, i, slice(x, axis, start, count, 1));
        start += count;
    }
    if (start != size)
        refuse(call, "the parts add up to %" PRId64 ", not to axis %d of %s", start, axis,
               shape_of(x));
    return call->outputs[0];
}

// A piece that is empty along the axis may have any other sizes: a key-value cache often starts as
// [0,0].
tensor concat_as_onnx(node_list tensors, int64_t named_axis) {
    tensor reference = tensors.items[0];
    for (size_t i = 1; i < tensors.count && !count_of(reference); i++)
        if (count_of(tensors.items[i])) reference = tensors.items[i];
    int axis = resolve_axis(reference->graph, named_axis, rank_of(reference));
    node_list pieces = {0};
    for (size_t i = 0; i < tensors.count; i++) {
        tensor piece = tensors.items[i];
        if (piece->type != reference->type || axis >= rank_of(piece) || size_of(piece, axis))
            LIST_ADD(&reference->graph->arena, pieces, piece);
    }
    return pieces.count ? concat(pieces.items, pieces.count, axis) : reference;
}

static tensor lower_concat(struct operator_call *call) {
    for (size_t i = 0; i < call->input_count; i++) input(call, i);
    int64_t axis = call->opset < 4 ? int_attribute(call, "axis", 1) : required_int(call, "axis");
    return concat_as_onnx((node_list){call->inputs, call->input_count}, axis);
}

// Padding

enum pad_mode { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP };

// Pads with elements of x. A negative amount crops first, and cropped elements are not used.
static tensor extend(struct operator_call *call, tensor x, int axis, int64_t before, int64_t after,
                     enum pad_mode mode) {
    if (MAX(before, after) > MAX_TENSOR_BYTES || MIN(before, after) < -MAX_TENSOR_BYTES)
        refuse(call, "the padding is too large");
    int64_t size = size_of(x, axis) + MIN(before, 0) + MIN(after, 0);
    x = slice(x, axis, -MIN(before, 0), size, 1);
    before = MAX(before, 0);
    after = MAX(after, 0);
    if (before + after == 0) return x;

    // A gather clamps its indices, which is all that PAD_EDGE asks for.
    tensor source =
        subtract(iota(call->graph, before + size + after), integer(call->graph, before));
    if (mode == PAD_WRAP) source = modulo(source, integer(call->graph, size));
    if (mode == PAD_REFLECT) {
        tensor period = integer(call->graph, 2 * (size - 1));
        source = modulo(source, period);
        source = minimum(source, subtract(period, source));
    }
    return gather(x, source, axis);
}

static tensor lower_pad(struct operator_call *call) {
    tensor x = input(call, 0), filler = optional_input(call, 2);
    struct ints amounts = required_list(call, call->opset == 1 ? "paddings" : "pads", 1);
    struct ints axes = listed_axes(call, ints_of(call, "axes", 3), rank_of(x), rank_of(x));
    check_length(call, "pads", amounts, 2 * axes.count);
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    for (size_t i = 0; i < axes.count; i++) {
        before[axes.items[i]] = amounts.items[i];
        after[axes.items[i]] = amounts.items[axes.count + i];
    }

    enum pad_mode mode = choice_attribute(call, "mode", "constant reflect edge wrap");
    if (mode == PAD_CONSTANT)
        return pad(x, before, after,
                   filler ? reshape(filler, SCALAR) : like(x, float_attribute(call, "value", 0)));
    for (int i = 0; i < rank_of(x); i++) x = extend(call, x, i, before[i], after[i], mode);
    return x;
}

static tensor lower_center_crop_pad(struct operator_call *call) {
    tensor x = input(call, 0);
    struct ints sizes = host_ints(call, input(call, 1));
    struct ints axes = listed_axes(call, ints_attribute(call, "axes"), rank_of(x), rank_of(x));
    check_length(call, "shape", sizes, axes.count);
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    for (size_t i = 0; i < axes.count; i++) {
        int64_t axis = axes.items[i], growth = sizes.items[i] - size_of(x, axis);
        before[axis] = growth / 2;
        after[axis] = growth - growth / 2;
    }
    return pad(x, before, after, like(x, 0));
}

OPERATOR_FAMILY(shapes) = {
    {"CenterCropPad", lower_center_crop_pad, 2, 2, 1, "axes"},
    {"Concat", lower_concat, 1, MANY, 1, "axis"},
    {"DepthToSpace", lower_depth_to_space, 1, 1, 1, "blocksize mode"},
    {"Expand", lower_expand, 2, 2, 1, ""},
    {"Flatten", lower_flatten, 1, 1, 1, "axis"},
    {"Pad", lower_pad, 1, 4, 1, "mode pads paddings value"},
    {"Reshape", lower_reshape, 1, 2, 1, "allowzero shape consumed_inputs"},
    {"ReverseSequence", lower_reverse_sequence, 2, 2, 1, "batch_axis time_axis"},
    {"Slice", lower_slice, 1, 5, 1, "starts ends axes"},
    {"SpaceToDepth", lower_space_to_depth, 1, 1, 1, "blocksize mode"},
    {"Split", lower_split, 1, 2, MANY, "axis split num_outputs"},
    {"Squeeze", lower_squeeze, 1, 2, 1, "axes"},
    {"Tile", lower_tile, 2, 3, 1, ""},
    {"Transpose", lower_transpose, 1, 1, 1, "perm"},
    {"Unsqueeze", lower_unsqueeze, 1, 2, 1, "axes"},
    {0},
};
