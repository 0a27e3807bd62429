// The builder's views. All of them are one primitive: strides over the operand.
#include <inttypes.h>

#include "daemon/compiler/ir/builder.h"

int resolve_axis(struct graph *graph, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank)
        graph_refute(graph, "axis %" PRId64 " is out of range for %d dimensions", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

int64_t size_of(tensor x, int64_t axis) {
    return x->shape.dims[resolve_axis(x->graph, axis, rank_of(x))];
}

void append_dim(struct graph *graph, struct shape *shape, int64_t size) {
    if (shape->rank == MAX_RANK)
        graph_fail(graph, CLD_UNSUPPORTED, "more than %d dimensions are needed", MAX_RANK);
    shape->dims[shape->rank++] = size;
}

static bool shows_all_of(tensor x, const struct layout *layout) {
    return shape_equal(&layout->shape, &x->shape) && layout_is_dense(layout);
}

// For a layout that is known to stay inside x. It is used up.
static tensor view_inside(tensor x, struct layout *layout) {
    struct graph *graph = x->graph;
    if (shape_count(&layout->shape) == 0) return literal(graph, x->type, layout->shape, NULL);
    for (int i = 0; i < layout->shape.rank; i++)
        if (layout->shape.dims[i] == 1) layout->strides[i] = 0;

    if (shows_all_of(x, layout)) return x;
    // A view that knows its elements may stand on a node that does not.
    while (x->primitive == VIEW && (!x->known || x->operands[0]->known) &&
           layout_compose(layout, x->layout, layout))
        x = x->operands[0];
    if (shows_all_of(x, layout)) return x;
    return graph_add(
        graph, &(struct node){.primitive = VIEW,
                              x->type,
                              .shape = layout->shape,
                              OPERANDS(x),
                              .layout = arena_duplicate(&graph->arena, layout, sizeof *layout)});
}

// Kernels trust a view's strides, so this check is what keeps them inside their buffers.
tensor view(tensor x, struct layout layout) {
    struct graph *graph = x->graph;
    graph_check_shape(graph, x->type, &layout.shape);
    if (shape_count(&layout.shape) && !layout_fits(&layout, count_of(x)))
        graph_fail(graph, CLD_INVALID, "%s elements reach outside a tensor of shape %s",
                   shape_text(&graph->arena, &layout.shape), shape_of(x));
    return view_inside(x, &layout);
}

// Whether a view of all of x in this shape would be x itself. An empty view is always a new
// literal.
static bool has_shape(tensor x, const struct shape *shape) {
    return shape_equal(&x->shape, shape) && count_of(x);
}

tensor reshape(tensor x, struct shape shape) {
    if (has_shape(x, &shape)) return x;
    graph_check_shape(x->graph, x->type, &shape);
    if (shape_count(&shape) != count_of(x))
        graph_fail(x->graph, CLD_INVALID, "%s cannot be reshaped to %s", shape_of(x),
                   shape_text(&x->graph->arena, &shape));
    struct layout layout = layout_dense(&shape);
    return view_inside(x, &layout);
}

tensor merge_axes(tensor x, int first, int end) {
    if (first < 0 || first > end || end > rank_of(x))
        graph_fail(x->graph, CLD_INVALID, "%s has too few dimensions", shape_of(x));
    struct shape shape = x->shape;
    shape.rank = first;
    append_dim(x->graph, &shape, shape_count_over(&x->shape, AXES(first, end)));
    for (int i = end; i < rank_of(x); i++) append_dim(x->graph, &shape, x->shape.dims[i]);
    return reshape(x, shape);
}

tensor split_axis(tensor x, int axis, int64_t inner) {
    axis = resolve_axis(x->graph, axis, rank_of(x));
    if (inner <= 0 || x->shape.dims[axis] % inner)
        graph_fail(x->graph, CLD_INVALID, "axis %d of %s cannot be cut into parts of %" PRId64,
                   axis, shape_of(x), inner);
    struct shape shape = x->shape;
    shape.rank = axis + 1;
    shape.dims[axis] /= inner;
    append_dim(x->graph, &shape, inner);
    for (int i = axis + 1; i < rank_of(x); i++) append_dim(x->graph, &shape, x->shape.dims[i]);
    return reshape(x, shape);
}

tensor flatten(tensor x) { return reshape(x, SHAPE(count_of(x))); }

tensor unsqueeze(tensor x, axis_set axes) {
    if (!axes && count_of(x)) return x;
    struct shape shape = {0};
    for (int from = 0; from < rank_of(x) || axes >> shape.rank;) {
        if (axes & AXIS(shape.rank)) append_dim(x->graph, &shape, 1);
        else append_dim(x->graph, &shape, size_of(x, from++));
    }
    return reshape(x, shape);
}

tensor squeeze(tensor x, axis_set axes) {
    if (!axes && count_of(x)) return x;
    struct shape shape = {0};
    for (int i = 0; i < rank_of(x); i++) {
        if (!(axes & AXIS(i))) append_dim(x->graph, &shape, x->shape.dims[i]);
        else if (x->shape.dims[i] != 1)
            graph_fail(x->graph, CLD_INVALID, "axis %d of %s is not of size 1", i, shape_of(x));
    }
    return reshape(x, shape);
}

tensor broadcast(tensor x, struct shape shape) {
    if (has_shape(x, &shape)) return x;
    struct layout to = {shape};
    int added = shape.rank - rank_of(x);
    bool fits = added >= 0;
    for (int64_t i = rank_of(x) - 1, stride = 1; fits && i >= 0; stride *= x->shape.dims[i--]) {
        if (x->shape.dims[i] == 1) continue;
        fits = x->shape.dims[i] == shape.dims[added + i];
        to.strides[added + i] = stride;
    }
    if (!fits)
        graph_fail(x->graph, CLD_INVALID, "%s does not broadcast to %s", shape_of(x),
                   shape_text(&x->graph->arena, &shape));
    graph_check_shape(x->graph, x->type, &shape);
    return view_inside(x, &to);
}

tensor without_repeats(tensor x) {
    struct layout layout;
    tensor memory = memory_of(x, &layout);
    for (int i = 0; i < rank_of(x); i++)
        if (layout.strides[i] == 0) layout.shape.dims[i] = 1;
    return view(memory, layout);
}

struct shape broadcast_shape(tensor a, tensor b) {
    struct shape shape = {MAX(rank_of(a), rank_of(b))};
    for (int back = 1; back <= shape.rank; back++) {
        int64_t first = back <= rank_of(a) ? a->shape.dims[rank_of(a) - back] : 1;
        int64_t second = back <= rank_of(b) ? b->shape.dims[rank_of(b) - back] : 1;
        if (first != 1 && second != 1)
            graph_match(a->graph, first, second, "shapes do not broadcast", a, b);
        shape.dims[shape.rank - back] = first == 1 ? second : first;
    }
    return shape;
}

tensor permute(tensor x, const int *order) {
    struct layout from = layout_dense(&x->shape), to = from;
    axis_set taken = 0;
    for (int i = 0; i < rank_of(x); i++) {
        int axis = resolve_axis(x->graph, order[i], rank_of(x));
        if (taken & AXIS(axis)) graph_refute(x->graph, "axis %d is named twice", axis);
        taken |= AXIS(axis);
        to.shape.dims[i] = from.shape.dims[axis];
        to.strides[i] = from.strides[axis];
    }
    return view_inside(x, &to);
}

tensor move_axis(tensor x, int from, int to) {
    from = resolve_axis(x->graph, from, rank_of(x));
    to = resolve_axis(x->graph, to, rank_of(x));
    int order[MAX_RANK] = {0};
    for (int i = 0, next = 0; i < rank_of(x); i++) {
        next += next == from;
        order[i] = i == to ? from : next++;
    }
    return permute(x, order);
}

tensor transpose(tensor x) { return move_axis(x, -1, -2); }

static void check_inside(tensor x, int axis, const struct layout *along) {
    graph_check_shape(x->graph, x->type, &along->shape);
    if (shape_count(&along->shape) && !layout_fits(along, x->shape.dims[axis]))
        graph_fail(x->graph, CLD_INVALID, "axis %d of %s is too short", axis, shape_of(x));
}

tensor slice(tensor x, int axis, int64_t start, int64_t count, int64_t step) {
    axis = resolve_axis(x->graph, axis, rank_of(x));
    check_inside(x, axis, &(struct layout){SHAPE(count), {step}, start});
    struct layout layout = layout_dense(&x->shape);
    layout.shape.dims[axis] = count;
    if (count > 0) layout.offset = start * layout.strides[axis];
    if (count > 1) layout.strides[axis] *= step;
    return view(x, layout);
}

tensor flip(tensor x, int axis) {
    return slice(x, axis, size_of(x, axis) - 1, size_of(x, axis), -1);
}

tensor pick(tensor x, int axis, int64_t index) {
    axis = resolve_axis(x->graph, axis, rank_of(x));
    return squeeze(slice(x, axis, index, 1, 1), AXIS(axis));
}

tensor windows(tensor x, int axis, int64_t count, int64_t stride, int64_t size, int64_t dilation) {
    axis = resolve_axis(x->graph, axis, rank_of(x));
    check_inside(x, axis, &(struct layout){SHAPE(count, size), {stride, dilation}});
    struct layout layout = layout_dense(&x->shape);
    append_dim(x->graph, &layout.shape, size);
    layout.shape.dims[axis] = count;
    if (count && size > 1) layout.strides[rank_of(x)] = layout.strides[axis] * dilation;
    if (size && count > 1) layout.strides[axis] *= stride;
    return view(x, layout);
}

void replace_node(tensor x, tensor value) {
    x->primitive = COPY;
    x->operands[0] = reshape(value, x->shape);
    x->operand_count = 1;
}
