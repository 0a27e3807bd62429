// The builder's reductions, scans and matrix products.
#include "daemon/compiler/ir/channels.h"
#include "daemon/compiler/ir/fold.h"
#include "daemon/compiler/ir/product.h"

// The most elements of a running sum that are added in one chain.
enum { LONGEST_CHAIN = 1 << 16 };

static void check_combines(enum primitive combine, tensor x) {
    if (x->type == CLD_BOOL && combine != MAXIMUM && combine != MINIMUM)
        graph_fail(x->graph, CLD_INVALID, "%s is not defined on bool", primitives[combine].name);
}

static tensor add_reduction(enum primitive combine, tensor x, axis_set axes) {
    check_combines(combine, x);
    struct shape shape = x->shape;
    axes &= AXES(0, shape.rank);
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] == 1) axes &= ~AXIS(i);
        if (axes & AXIS(i)) shape.dims[i] = 1;
    }
    if (!axes) return x;
    if (count_of(x) == 0)
        return broadcast(scalar(x->graph, x->type, identity_of(combine, x->type)), shape);
    return graph_add(
        x->graph,
        &(struct node){
            .primitive = REDUCE, x->type, .shape = shape, OPERANDS(x), .combine = {combine, axes}});
}

tensor reduce(enum primitive combine, tensor x, axis_set axes) {
    if (!runs_along_channels(x)) return add_reduction(combine, x, axes);
    axis_set moved = 0;
    for (int i = 0; i < rank_of(x); i++)
        if (axes & AXIS(i)) moved |= AXIS(moved_axis(i, rank_of(x)));
    return channels_first(add_reduction(combine, channels_last(x), moved));
}

tensor mean(tensor x, axis_set axes) {
    tensor sum = reduce(ADD, widen(x), axes);
    return cast(divide(sum, like(sum, (double)shape_count_over(&x->shape, axes))), x->type);
}

// The running sums of blocks, each with the sum of the blocks before it. One long chain of sums
// would lose digits. `lines` is [outer, length, inner].
static tensor sums_by_blocks(tensor lines) {
    enum { BLOCK = 1024 };
    int64_t length = size_of(lines, 1);
    tensor zero = scalar(lines->graph, lines->type, identity_of(ADD, lines->type));
    tensor padded = pad_axis(lines, 1, 0, ROUND_UP(length, BLOCK) - length, zero);
    tensor within = scan(ADD, split_axis(padded, 1, BLOCK), 2);
    tensor totals = pad_axis(merge_axes(slice(within, 2, BLOCK - 1, 1, 1), 1, 3), 1, 1, -1, zero);
    tensor before = size_of(totals, 1) > BLOCK ? sums_by_blocks(totals) : scan(ADD, totals, 1);
    return slice(merge_axes(add(within, unsqueeze(before, AXIS(2))), 1, 3), 1, 0, length, 1);
}

tensor scan(enum primitive combine, tensor x, int axis) {
    check_combines(combine, x);
    axis = resolve_axis(x->graph, axis, rank_of(x));
    tensor lines = merge_axes(merge_axes(x, axis + 1, rank_of(x)), 0, axis);
    if (combine == ADD && size_of(lines, 1) > LONGEST_CHAIN)
        return reshape(sums_by_blocks(lines), x->shape);
    struct node draft = {
        .primitive = SCAN, x->type, .shape = lines->shape, OPERANDS(lines), .combine = {combine}};
    return reshape(graph_add(x->graph, &draft), x->shape);
}

// Brings an operand to [b0,b1,b2,rows,columns].
static tensor batched(tensor x, struct shape batch) {
    append_dim(x->graph, &batch, size_of(x, -2));
    append_dim(x->graph, &batch, size_of(x, -1));
    x = broadcast(x, batch);
    int surplus = batch.rank - 2 - BATCH_AXES;
    return surplus > 0 ? merge_axes(x, 0, surplus + 1) : unsqueeze(x, AXES(0, -surplus));
}

// The leading dimensions of both operands, broadcast together.
static struct shape batch_shape(tensor a, tensor b) {
    struct shape shape = {MAX(rank_of(a), rank_of(b)) - 2};
    for (int i = 0, back = shape.rank + 2; i < shape.rank; i++, back--) {
        int64_t first = back <= rank_of(a) ? size_of(a, -back) : 1;
        int64_t second = back <= rank_of(b) ? size_of(b, -back) : 1;
        if (first != 1 && second != 1)
            graph_match(a->graph, first, second, "batch sizes differ", a, b);
        shape.dims[i] = first == 1 ? second : first;
    }
    return shape;
}

static tensor matrix_product(tensor a, tensor b) {
    struct graph *graph = a->graph;
    struct shape batch = batch_shape(a, b), shape = batch;
    int64_t depth = size_of(a, -1);
    append_dim(graph, &shape, size_of(a, -2));
    append_dim(graph, &shape, size_of(b, -1));
    graph_check_shape(graph, a->type, &shape);
    if (depth == 0 || shape_count(&shape) == 0) return broadcast(like(a, 0), shape);

    // One matrix on the right makes it one tall product, which reads that matrix once.
    if (count_of(b) == depth * size_of(b, -1)) {
        a = reshape(a, SHAPE(1, 1, 1, count_of(a) / depth, depth));
        b = reshape(b, SHAPE(1, 1, 1, depth, size_of(b, -1)));
    } else {
        a = batched(a, batch);
        b = batched(b, batch);
    }
    struct node draft = {
        .primitive = MATMUL, a->type, .shape = a->shape, OPERANDS(a, b), .matmul = {depth}};
    draft.shape.dims[COLUMN_AXIS] = size_of(b, -1);
    return reshape(graph_add(graph, &draft), shape);
}

tensor matmul(tensor a, tensor b) {
    struct graph *graph = a->graph;
    if (a->type != b->type || a->type == CLD_BOOL)
        graph_refute(graph, "%s cannot be multiplied by %s", type_name(a->type),
                     type_name(b->type));
    if (rank_of(a) == 0 || rank_of(b) == 0)
        graph_refute(graph, "a matrix product takes no scalars");
    bool row = rank_of(a) == 1, column = rank_of(b) == 1;
    graph_match(graph, size_of(a, -1), size_of(b, column ? 0 : -2), "inner sizes differ", a, b);

    tensor product =
        matrix_product(row ? unsqueeze(a, AXIS(0)) : a, column ? unsqueeze(b, AXIS(1)) : b);
    int rank = rank_of(product);
    return squeeze(product, (row ? AXIS(rank - 2) : 0) | (column ? AXIS(rank - 1) : 0));
}
