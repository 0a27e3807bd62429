// The builder's leaves and elementwise nodes.
#include "daemon/compiler/ir/channels.h"

tensor graph_input(struct graph *graph, size_t index, cld_type type, struct shape shape) {
    return graph_add(graph,
                     &(struct node){.primitive = INPUT, type, .shape = shape, .input = index});
}

tensor graph_weight(struct graph *graph, size_t index, cld_type type, struct shape shape,
                    const void *bytes, const struct digest *digest) {
    return graph_add(
        graph,
        &(struct node){.primitive = WEIGHT, type, .shape = shape, .data = {bytes, index, digest}});
}

tensor literal(struct graph *graph, cld_type type, struct shape shape, const void *elements) {
    graph_check_shape(graph, type, &shape);
    void *bytes = arena_duplicate(&graph->arena, elements, shape_count(&shape) * type_size(type));
    return graph_add(graph,
                     &(struct node){.primitive = LITERAL, type, .shape = shape, .data = {bytes}});
}

tensor scalar(struct graph *graph, cld_type type, union scalar element) {
    union scalar *known = arena_duplicate(&graph->arena, &element, sizeof element);
    return graph_add(graph, &(struct node){.primitive = LITERAL, type, .known = known});
}

tensor number(struct graph *graph, cld_type type, double element) {
    graph_check_shape(graph, type, &SCALAR);
    // Only 0 has the same code in every storage type.
    if (type_is_storage(type) && element != 0) return cast(number(graph, CLD_F32, element), type);
    return scalar(graph, type, scalar_convert(CLD_F64, type, (union scalar){element}));
}

tensor integer(struct graph *graph, int64_t element) {
    return scalar(graph, CLD_I64, (union scalar){.whole = element});
}

tensor like(tensor x, double element) { return number(x->graph, x->type, element); }

tensor iota(struct graph *graph, int64_t count) {
    return graph_add(graph, &(struct node){.primitive = IOTA, CLD_I64, .shape = SHAPE(count)});
}

tensor coordinate(struct graph *graph, struct shape shape, int axis) {
    axis = resolve_axis(graph, axis, shape.rank);
    return unsqueeze(iota(graph, shape.dims[axis]), AXES(0, shape.rank) & ~AXIS(axis));
}

tensor nonce(struct graph *graph) {
    return graph_add(graph, &(struct node){.primitive = NONCE, CLD_U64});
}

static void check_meaning(enum primitive primitive, tensor x) {
    const struct primitive_info *info = &primitives[primitive];
    bool arithmetic = primitive == NEGATE || (primitive >= ADD && primitive <= POWER) ||
                      primitive == SHIFT_LEFT || primitive == SHIFT_RIGHT;
    if (!(type_is_float(x->type) ? info->on_floats : info->on_integers) ||
        (x->type == CLD_BOOL && arithmetic))
        graph_refute(x->graph, "%s is not defined on %s", info->name, type_name(x->type));
}

static void check_same_type(tensor a, tensor b) {
    if (a->type != b->type)
        graph_refute(a->graph, "types differ, %s and %s", type_name(a->type), type_name(b->type));
}

// Whether x comes by a few elementwise steps from a product that has a matrix for each "channel".
// Such are attention's scores, which are no image, though their bias may have its heads last.
static bool is_stack_of_matrices(tensor x, int steps) {
    tensor source = under_reshapes(x);
    if (source->primitive == MATMUL)
        return !source->matmul.window && rank_of(x) > 3 && size_of(x, -1) == size_of(source, -1) &&
               size_of(x, -2) == size_of(source, -2);
    for (size_t i = 0; steps && is_elementwise(x->primitive) && i < x->operand_count; i++)
        if (is_stack_of_matrices(x->operands[i], steps - 1)) return true;
    return false;
}

// Adds an elementwise node on operands of one shape, beneath the views of any that lie channels
// last (see channels.h).
static tensor apply(enum primitive primitive, cld_type type, size_t count, tensor *operands) {
    bool is_channels_last = false;
    for (size_t i = 0; i < count; i++) is_channels_last |= runs_along_channels(operands[i]);
    is_channels_last &= primitive != COPY; // The purpose of a copy is the dense order.
    for (size_t i = 0; is_channels_last && i < count; i++)
        is_channels_last = !is_stack_of_matrices(operands[i], 3);
    for (size_t i = 0; is_channels_last && i < count; i++) operands[i] = channels_last(operands[i]);
    struct node draft = {
        .primitive = primitive, type, .shape = operands[0]->shape, operands, count};
    tensor result = graph_add(operands[0]->graph, &draft);
    return is_channels_last ? channels_first(result) : result;
}

static tensor convert(enum primitive primitive, tensor x, cld_type type) {
    return apply(primitive, type, 1, &x);
}

tensor unary(enum primitive primitive, tensor x) {
    check_meaning(primitive, x);
    return convert(primitive, x, x->type);
}

tensor binary(enum primitive primitive, tensor a, tensor b) {
    check_same_type(a, b);
    check_meaning(primitive, a);
    struct shape shape = broadcast_shape(a, b);
    cld_type type = primitives[primitive].gives_bool ? CLD_BOOL : a->type;
    return apply(primitive, type, 2, (tensor[]){broadcast(a, shape), broadcast(b, shape)});
}

tensor ternary(enum primitive primitive, tensor a, tensor b, tensor c) {
    check_same_type(a, b);
    check_same_type(a, c);
    check_meaning(primitive, a);
    struct shape shape = broadcast_shape(broadcast(a, broadcast_shape(a, b)), c);
    tensor operands[] = {broadcast(a, shape), broadcast(b, shape), broadcast(c, shape)};
    return apply(primitive, a->type, 3, operands);
}

tensor where(tensor condition, tensor a, tensor b) {
    if (condition->type != CLD_BOOL)
        graph_refute(a->graph, "the condition is %s, not bool", type_name(condition->type));
    check_same_type(a, b);
    a = broadcast(a, broadcast_shape(a, b));
    struct shape shape = broadcast_shape(condition, a);
    if (condition->known && count_of(condition) == 1)
        return broadcast(condition->known->whole ? a : b, shape);
    tensor operands[] = {broadcast(condition, shape), broadcast(a, shape), broadcast(b, shape)};
    return apply(WHERE, a->type, 3, operands);
}

tensor cast(tensor x, cld_type type) {
    if (x->type != type) x = decode(x);
    if (x->type == type) return x;
    return type_is_storage(type) ? encode(x, type, (struct encoding){0}) : convert(CAST, x, type);
}

tensor bitcast(tensor x, cld_type type) {
    if (x->type == type) return x;
    if (type_size(type) != type_size(x->type))
        graph_fail(x->graph, CLD_INVALID, "%s and %s differ in size", type_name(x->type),
                   type_name(type));
    if (type_widened(type) != type || type_widened(x->type) != x->type || type == CLD_BOOL)
        graph_fail(x->graph, CLD_UNSUPPORTED, "the bits of %s cannot be read as %s",
                   type_name(x->type), type_name(type));
    return convert(BITCAST, x, type);
}

tensor widen(tensor x) { return cast(x, type_widened(x->type)); }

tensor floating(tensor x) { return type_is_float(x->type) ? widen(x) : cast(x, CLD_F64); }

tensor recomputed(tensor x) {
    tensor made = memory_of(x, &(struct layout){0});
    made->is_recomputed = is_elementwise(made->primitive);
    return x;
}

tensor not_precomputed(tensor x) {
    if (!x->constant || x->known || count_of(x) == 0) return x;
    x = unary(COPY, x);
    x->constant = false;
    return x;
}

tensor modulo(tensor a, tensor b) {
    tensor rest = binary(REMAINDER, a, b), zero = like(a, 0);
    tensor opposed = where(less(b, zero), less(zero, rest), less(rest, zero));
    return where(opposed, add(rest, b), rest);
}

tensor check_index(tensor index, int64_t size) {
    struct graph *graph = index->graph;
    if (type_is_float(index->type) || index->type == CLD_BOOL)
        graph_refute(graph, "indices are %s, not integers", type_name(index->type));
    if (size <= 0 && count_of(index))
        graph_fail(graph, CLD_INVALID, "an empty dimension cannot be indexed");
    return check_index_below(cast(index, CLD_I64), integer(graph, size));
}

tensor check_index_below(tensor index, tensor size) {
    return graph_add(index->graph, &(struct node){.primitive = CHECK_INDEX,
                                                  CLD_I64,
                                                  .shape = index->shape,
                                                  OPERANDS(index, broadcast(size, index->shape))});
}

// A count is an index that may not count from the end.
tensor check_count(tensor numbers, tensor most) {
    tensor size = plus(most, 1);
    return check_index_below(where(less(numbers, like(numbers, 0)), size, numbers), size);
}
