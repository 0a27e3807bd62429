// The builder's ways to move elements that strides cannot express.
#include <stdlib.h>

#include "daemon/compiler/ir/blocks.h"
#include "daemon/compiler/ir/channels.h"
#include "daemon/compiler/ir/custom_gradient.h"

static void expect(tensor x, cld_type type, int rank) {
    if (x->type != type || (rank >= 0 && rank_of(x) != rank))
        graph_fail(x->graph, CLD_INVALID, "%s %s does not fit here: %s is needed",
                   type_name(x->type), shape_of(x), type_name(type));
}

tensor concat(const tensor *pieces, size_t count, int axis) {
    tensor first = pieces[0];
    struct graph *graph = first->graph;
    axis = resolve_axis(graph, axis, rank_of(first));
    struct shape shape = first->shape;
    shape.dims[axis] = 0;
    node_list filled = {0};
    for (size_t p = 0; p < count; p++) {
        tensor piece = pieces[p];
        expect(piece, first->type, -1);
        graph_match(graph, rank_of(first), rank_of(piece), "ranks differ", first, piece);
        for (int i = 0; i < shape.rank; i++)
            if (i != axis)
                graph_match(graph, shape.dims[i], size_of(piece, i), "sizes differ", first, piece);
        shape.dims[axis] += size_of(piece, axis);
        graph_check_shape(graph, first->type, &shape);
        if (count_of(piece)) LIST_ADD(&graph->arena, filled, piece);
    }
    if (filled.count == 1) return filled.items[0];
    bool is_channels_last = runs_along_channels(first);
    for (size_t p = 0; is_channels_last && p < filled.count; p++)
        filled.items[p] = channels_last(filled.items[p]);
    struct node draft = {
        .primitive = CONCAT, first->type, .shape = shape, filled.items, filled.count, .axis = axis};
    if (!is_channels_last) return graph_add(graph, &draft);
    draft.axis = moved_axis(axis, shape.rank);
    for (int i = 0; i < shape.rank; i++)
        draft.shape.dims[moved_axis(i, shape.rank)] = shape.dims[i];
    return channels_first(graph_add(graph, &draft));
}

// Adds a GATHER. `base` gives each element's position in the table, but for the indexed axis. It
// becomes a view of an iota, so that fusion and the bounds check treat it like any other view.
static tensor look_up(tensor table, tensor indices, struct layout base, int64_t step,
                      int64_t extent) {
    struct graph *graph = table->graph;
    expect(indices, CLD_I64, -1);
    graph_check_shape(graph, table->type, &base.shape);
    if (shape_count(&base.shape) == 0) return literal(graph, table->type, base.shape, NULL);
    if (extent == 0) graph_fail(graph, CLD_INVALID, "an empty dimension cannot be indexed");
    tensor operands[] = {table, broadcast(indices, base.shape),
                         view(iota(graph, count_of(table)), base)};
    int rank = base.shape.rank;
    bool is_channels_last = !table->constant && rank > 2 && base.shape.dims[CHANNELS] > 1 &&
                            base.strides[CHANNELS] == 1;
    for (int i = 1; is_channels_last && i < 3; i++) operands[i] = channels_last(operands[i]);
    struct node draft = {.primitive = GATHER,
                         table->type,
                         .shape = operands[1]->shape,
                         operands,
                         3,
                         .gather = {step, extent}};
    tensor result = graph_add(graph, &draft);
    return is_channels_last ? channels_first(result) : result;
}

// x as [outer, length, inner], where the length is that of the axes from `first` to `end`.
static tensor as_lines(tensor x, int first, int end) {
    return merge_axes(merge_axes(merge_axes(x, end, rank_of(x)), first, end), 0, first);
}

// The gradient of x, from the gradient of the elements that `indices` took along `axis`. `indices`
// and `gradient` are as as_lines gives them.
static tensor scatter_gradient(tensor x, int axis, tensor indices, tensor gradient) {
    struct graph *graph = x->graph;
    struct shape lines = gradient->shape;
    lines.dims[1] = size_of(x, axis);
    indices = clamp(indices, integer(graph, 0), integer(graph, lines.dims[1] - 1));
    gradient = widen(gradient);
    tensor zeros = broadcast(like(gradient, 0), lines);
    tensor sums = size_of(gradient, 1) == 1
                      ? where(equal(coordinate(graph, lines, 1), indices), gradient, zeros)
                      : scatter(ADD, zeros, indices, gradient);
    return reshape(cast(sums, x->type), x->shape);
}

static void derive_gather(const struct custom_gradient *custom, tensor gradient,
                          tensor *gradients) {
    tensor indices = custom->operands[1];
    int axis = __builtin_ctz(custom->axes);
    gradients[0] =
        scatter_gradient(custom->operands[0], axis, as_lines(indices, 0, rank_of(indices)),
                         as_lines(gradient, axis, axis + rank_of(indices)));
}

static void derive_gather_elements(const struct custom_gradient *custom, tensor gradient,
                                   tensor *gradients) {
    tensor x = custom->operands[0], indices = custom->operands[1];
    int axis = __builtin_ctz(custom->axes);
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    for (int i = 0; i < rank_of(x); i++)
        if (i != axis) after[i] = size_of(x, i) - size_of(indices, i);
    indices = as_lines(pad(indices, before, after, like(indices, 0)), axis, axis + 1);
    gradient = as_lines(pad(gradient, before, after, like(x, 0)), axis, axis + 1);
    gradients[0] = scatter_gradient(x, axis, indices, gradient);
}

// Indices that are clamped to `extent`, in steps that are `factor` times as short.
static tensor in_shorter_steps(tensor indices, int64_t extent, int64_t factor) {
    struct graph *graph = indices->graph;
    return multiply(clamp(indices, integer(graph, 0), integer(graph, extent - 1)),
                    integer(graph, factor));
}

// If x was itself gathered along other axes, one index can move through its table along them all,
// and x need not be stored. Otherwise, and where that would cost vectors, this gives NULL.
static tensor gather_again(tensor x, tensor indices, int axis) {
    struct layout from, base;
    tensor first = memory_of(x, &from);
    if (first->primitive != GATHER || first->constant || rank_of(indices) != 1 ||
        indices->type != CLD_I64)
        return NULL;
    tensor earlier = without_repeats(view(first->operands[1], from));
    if (memory_of(view(first->operands[2], from), &base)->primitive != IOTA ||
        size_of(earlier, axis) > 1)
        return NULL;
    int64_t step = common_divisor(llabs(first->gather.step), llabs(base.strides[axis]));
    if (step <= 1 || first->gather.step <= 0 || base.strides[axis] <= 0) return NULL;

    int64_t outer = first->gather.step / step, inner = base.strides[axis] / step;
    tensor own = in_shorter_steps(indices, size_of(x, axis), inner);
    tensor shift = add(in_shorter_steps(earlier, first->gather.extent, outer),
                       unsqueeze(not_precomputed(own), AXES(1, rank_of(x) - axis)));
    base.shape.dims[axis] = count_of(indices);
    base.strides[axis] = 0;
    return look_up(first->operands[0], shift, base, step,
                   (first->gather.extent - 1) * outer + (size_of(x, axis) - 1) * inner + 1);
}

static tensor gather_once(tensor x, tensor indices, int axis) {
    struct layout from, base = {0};
    tensor table = memory_of(x, &from);
    base.offset = from.offset;
    for (int i = 0; i < rank_of(x); i++) {
        for (int j = 0; i == axis && j < rank_of(indices); j++)
            append_dim(x->graph, &base.shape, size_of(indices, j));
        if (i == axis) continue;
        append_dim(x->graph, &base.shape, size_of(x, i));
        base.strides[base.shape.rank - 1] = from.strides[i];
    }
    tensor aligned = unsqueeze(indices, AXES(axis + rank_of(indices), base.shape.rank) >> axis);
    return look_up(table, aligned, base, from.strides[axis], size_of(x, axis));
}

tensor gather(tensor x, tensor indices, int axis) {
    axis = resolve_axis(x->graph, axis, rank_of(x));
    tensor matrix = axis == 0 ? as_block_matrix(x) : NULL;
    if (matrix) {
        expect(indices, CLD_I64, -1);
        return with_custom_gradient(
            dequantize(matrix->operands[0], indices, x->type),
            (struct custom_gradient){derive_gather, OPERANDS(x, indices), AXIS(axis)});
    }
    tensor y = gather_again(x, indices, axis);
    return with_custom_gradient(
        y ? y : gather_once(x, indices, axis),
        (struct custom_gradient){derive_gather, OPERANDS(x, indices), AXIS(axis)});
}

tensor gather_elements(tensor x, tensor indices, int axis) {
    axis = resolve_axis(x->graph, axis, rank_of(x));
    graph_match(x->graph, rank_of(x), rank_of(indices), "ranks differ", x, indices);
    for (int i = 0; i < rank_of(x); i++)
        if (i != axis && size_of(indices, i) > size_of(x, i))
            graph_match(x->graph, size_of(x, i), size_of(indices, i), "sizes differ", x, indices);
    struct layout base;
    tensor table = memory_of(x, &base);
    int64_t step = base.strides[axis];
    base.shape = indices->shape;
    base.strides[axis] = 0;
    return with_custom_gradient(
        look_up(table, indices, base, step, size_of(x, axis)),
        (struct custom_gradient){derive_gather_elements, OPERANDS(x, indices), AXIS(axis)});
}

static void derive_pad(const struct custom_gradient *custom, tensor gradient, tensor *gradients) {
    const int64_t *before = custom->details;
    tensor x = custom->operands[0];
    int64_t lost_before[MAX_RANK] = {0}, lost_after[MAX_RANK] = {0};
    for (int i = 0; i < rank_of(x); i++) {
        int64_t size = size_of(x, i), first = MIN(MAX(-before[i], 0), size);
        int64_t kept = MAX(MIN(size_of(gradient, i) - before[i], size) - first, 0);
        gradient = slice(gradient, i, first + before[i], kept, 1);
        lost_before[i] = first;
        lost_after[i] = size - first - kept;
    }
    gradients[0] = pad(gradient, lost_before, lost_after, like(x, 0));
}

tensor pad(tensor x, const int64_t *before, const int64_t *after, tensor filler) {
    struct graph *graph = x->graph;
    expect(filler, x->type, 0);
    struct shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++) {
        bool sane = before[i] > -MAX_TENSOR_BYTES && before[i] < MAX_TENSOR_BYTES &&
                    after[i] > -MAX_TENSOR_BYTES && after[i] < MAX_TENSOR_BYTES;
        if (!sane) graph_fail(graph, CLD_INVALID, "the padding is too large");
        shape.dims[i] += before[i] + after[i];
    }
    if (count_of(x) == 0) return broadcast(filler, shape);

    // One index moves through the table along all the padded axes, in units of their common stride.
    struct layout base;
    tensor table = memory_of(x, &base), inside = NULL, shift = NULL;
    int64_t step = 0, extent = 1;
    for (int i = 0; i < shape.rank; i++)
        if (before[i] || after[i]) step = common_divisor(step, llabs(base.strides[i]));
    step = MAX(step, 1);
    // No device is quick at 64-bit integers.
    int64_t reach = count_of(table);
    for (int i = 0; i < shape.rank; i++)
        reach = MAX(reach, llabs(before[i]) + llabs(shape.dims[i]) + size_of(x, i));
    cld_type type = reach <= INT32_MAX ? CLD_I32 : CLD_I64;
    for (int i = 0; i < shape.rank; i++) {
        if (before[i] == 0 && after[i] == 0) continue;
        int64_t last = size_of(x, i) - 1, units = base.strides[i] / step;
        tensor at = plus(cast(coordinate(graph, shape, i), type), (double)-before[i]);
        tensor nearest = clamp(at, like(at, 0), like(at, (double)last));
        tensor part = times(units < 0 ? plus(nearest, (double)-last) : nearest, (double)units);
        inside = inside ? binary(AND, inside, equal(at, nearest)) : equal(at, nearest);
        shift = shift ? add(shift, part) : part;
        if (units < 0) base.offset += last * base.strides[i];
        extent += last * llabs(units);
        base.strides[i] = 0;
    }
    base.shape = shape;
    if (!inside) return x;
    tensor y = where(inside, look_up(table, cast(shift, CLD_I64), base, step, extent), filler);
    if (!filler->known) return y;
    const int64_t *amounts = arena_duplicate(&graph->arena, before, shape.rank * sizeof *before);
    return with_custom_gradient(
        y, (struct custom_gradient){derive_pad, OPERANDS(x), .details = amounts});
}

tensor pad_axis(tensor x, int axis, int64_t before, int64_t after, tensor filler) {
    axis = resolve_axis(x->graph, axis, rank_of(x));
    int64_t befores[MAX_RANK] = {0}, afters[MAX_RANK] = {0};
    befores[axis] = before;
    afters[axis] = after;
    return pad(x, befores, afters, filler);
}

tensor scatter(enum primitive combine, tensor x, tensor indices, tensor updates) {
    struct graph *graph = x->graph;
    expect(x, x->type, 3);
    expect(updates, x->type, 3);
    expect(indices, CLD_I64, -1);
    graph_match(graph, size_of(x, 0), size_of(updates, 0), "sizes differ", x, updates);
    graph_match(graph, size_of(x, 2), size_of(updates, 2), "sizes differ", x, updates);
    indices = broadcast(indices, updates->shape);
    if (count_of(updates) == 0) return x;
    if (x->type == CLD_BOOL && combine == ADD) combine = OR;
    return graph_add(graph, &(struct node){.primitive = SCATTER,
                                           x->type,
                                           .shape = x->shape,
                                           OPERANDS(x, indices, updates),
                                           .combine = {combine}});
}

tensor argsort(tensor x, int axis, bool descending) {
    struct graph *graph = x->graph;
    axis = resolve_axis(graph, axis, rank_of(x));
    // Keys that a client changed in mid-sort would leave places unwritten, so they are copied.
    tensor keys = unary(COPY, merge_axes(merge_axes(x, axis + 1, rank_of(x)), 0, axis));
    tensor order = broadcast(coordinate(graph, keys->shape, 1), keys->shape);
    for (int64_t width = 1; width < size_of(keys, 1); width *= 2)
        order = graph_add(graph, &(struct node){.primitive = MERGE,
                                                CLD_I64,
                                                .shape = keys->shape,
                                                OPERANDS(keys, order),
                                                .merge = {width, descending}});
    return reshape(order, x->shape);
}

tensor suppress(tensor boxes, tensor eligible, tensor overlap, tensor limit) {
    expect(boxes, CLD_F32, 3);
    expect(eligible, CLD_BOOL, 2);
    expect(overlap, CLD_F32, 0);
    expect(limit, CLD_I64, 0);
    struct shape lines = SHAPE(size_of(eligible, 0), size_of(eligible, 1), 1);
    boxes = broadcast(boxes, SHAPE(lines.dims[0], lines.dims[1], 4));
    struct node draft = {.primitive = SUPPRESS,
                         CLD_I64,
                         .shape = lines,
                         OPERANDS(boxes, reshape(eligible, lines), broadcast(overlap, lines),
                                  broadcast(limit, lines))};
    tensor counts = reshape(graph_add(boxes->graph, &draft), eligible->shape);
    return cast(binary(AND, counts, like(counts, 1)), CLD_BOOL);
}
