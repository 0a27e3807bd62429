// The invariants of nodes.
#include "daemon/compiler/ir/validator.h"

#include <inttypes.h>

#include "daemon/compiler/ir/product.h"

static bool is_shape(const struct shape *shape) {
    bool valid = shape->rank >= 0 && shape->rank <= MAX_RANK;
    for (int i = 0; valid && i < shape->rank; i++) valid = shape->dims[i] >= 0;
    return valid;
}

static bool is_like(const struct node *a, const struct node *b) {
    return a->type == b->type && shape_equal(&a->shape, &b->shape);
}

static bool equal_but_along(const struct shape *a, const struct shape *b, axis_set axes) {
    bool equal = a->rank == b->rank;
    for (int i = 0; equal && i < a->rank; i++) equal = axes & AXIS(i) || a->dims[i] == b->dims[i];
    return equal;
}

static bool has_formula(enum primitive primitive, cld_type type) {
    const struct primitive_info *info = &primitives[primitive];
    return type_is_float(type) ? info->on_floats : info->on_integers;
}

static bool can_combine(const struct node *node) {
    enum primitive by = node->combine.by;
    if (by == COPY) return node->primitive == SCATTER;
    return is_elementwise(by) && primitives[by].arity == 2 && !primitives[by].gives_bool &&
           has_formula(by, node->type);
}

static const char *check_leaf(const struct node *node) {
    REQUIRE(node->stored == node->type, "a leaf is stored in another type than its own");
    REQUIRE(node->primitive != IOTA || (node->type == CLD_I64 && node->shape.rank == 1),
            "it is not a list of i64");
    REQUIRE(node->primitive != LITERAL || node->known || node->data.bytes || !count_of(node),
            "it has no elements");
    REQUIRE(!node->constant || (node->primitive != INPUT && node->primitive != NONCE),
            "it differs from job to job, yet is marked constant");
    return NULL;
}

static const char *check_elementwise(const struct node *node) {
    cld_type type = node->operands[node->operand_count - 1]->type;
    for (size_t i = 0; i < node->operand_count; i++) {
        bool is_condition = node->primitive == WHERE && i == 0;
        REQUIRE(shape_equal(&node->operands[i]->shape, &node->shape),
                "an operand has another shape");
        REQUIRE(node->operands[i]->type == (is_condition ? CLD_BOOL : type),
                "an operand has the wrong type");
    }
    switch (node->primitive) {
    case CAST: return NULL;
    case BITCAST: return type_size(type) == type_size(node->type) ? NULL : "it changes the size";
    case CHECK_INDEX: return type == CLD_I64 && node->type == CLD_I64 ? NULL : "it is not of i64";
    default:
        REQUIRE(has_formula(node->primitive, type), "it is not defined on its operands' type");
        REQUIRE(node->type == (primitives[node->primitive].gives_bool ? CLD_BOOL : type),
                "its type does not follow from its operands'");
        return NULL;
    }
}

static const char *check_view(const struct node *node) {
    REQUIRE(node->type == node->operands[0]->type, "its operand has another type");
    REQUIRE(node->layout && shape_equal(&node->layout->shape, &node->shape),
            "its layout has another shape");
    REQUIRE(layout_fits(node->layout, count_of(node->operands[0])),
            "it reaches outside its operand");
    return NULL;
}

// The kernel clamps the index, but trusts the base.
static bool stays_in_table(const struct node *gather) {
    struct layout base;
    const struct node *positions = memory_of(gather->operands[2], &base);
    if (scalar_of(positions)) base.offset = positions->known->whole;
    else if (positions->primitive != IOTA) return false;
    int64_t count = count_of(gather->operands[0]), reach;
    return layout_fits(&base, count) &&
           !__builtin_mul_overflow(gather->gather.extent - 1, gather->gather.step, &reach) &&
           !__builtin_add_overflow(base.offset, reach, &base.offset) && layout_fits(&base, count);
}

static const char *check_gather(const struct node *node) {
    REQUIRE(node->type == node->operands[0]->type, "its table has another type");
    for (int i = 1; i < 3; i++)
        REQUIRE(node->operands[i]->type == CLD_I64 &&
                    shape_equal(&node->operands[i]->shape, &node->shape),
                "its index or its base is not i64 of its own shape");
    REQUIRE(node->gather.extent > 0 && stays_in_table(node), "it reaches outside its table");
    return NULL;
}

static const char *check_concat(const struct node *node) {
    REQUIRE(node->axis >= 0 && node->axis < node->shape.rank, "it has no such axis");
    int64_t length = 0;
    for (size_t i = 0; i < node->operand_count; i++) {
        const struct node *piece = node->operands[i];
        REQUIRE(piece->type == node->type &&
                    equal_but_along(&piece->shape, &node->shape, AXIS(node->axis)),
                "a piece has another type or shape");
        length += piece->shape.dims[node->axis];
    }
    REQUIRE(length == node->shape.dims[node->axis], "its pieces do not add up to its length");
    return NULL;
}

static const char *check_reduce(const struct node *node) {
    const struct node *x = node->operands[0];
    axis_set axes = node->combine.axes;
    REQUIRE(x->type == node->type, "its operand has another type");
    REQUIRE(can_combine(node), "it combines by an unsuitable primitive");
    REQUIRE(axes && !(axes >> node->shape.rank), "it has no axes, or one that does not exist");
    REQUIRE(equal_but_along(&x->shape, &node->shape, axes) &&
                shape_count_over(&node->shape, axes) == 1,
            "its shape does not follow from its operand's");
    return NULL;
}

static const char *check_scatter(const struct node *node) {
    const struct node *indices = node->operands[1], *updates = node->operands[2];
    REQUIRE(is_like(node->operands[0], node), "its operand has another type or shape");
    REQUIRE(can_combine(node), "it combines by an unsuitable primitive");
    REQUIRE(updates->type == node->type && equal_but_along(&updates->shape, &node->shape, AXIS(1)),
            "its updates have another type or shape");
    REQUIRE(indices->type == CLD_I64 && shape_equal(&indices->shape, &updates->shape),
            "its indices are not i64 of its updates' shape");
    return NULL;
}

static const char *check_suppress(const struct node *node) {
    static const cld_type types[] = {CLD_F32, CLD_BOOL, CLD_F32, CLD_I64};
    REQUIRE(node->type == CLD_I64 && node->shape.dims[2] == 1, "it is not a column of i64");
    for (size_t i = 0; i < LENGTH(types); i++) {
        const struct node *x = node->operands[i];
        REQUIRE(x->type == types[i] && equal_but_along(&x->shape, &node->shape, AXIS(2)) &&
                    x->shape.dims[2] == (i ? 1 : 4),
                "an operand has the wrong type or shape");
    }
    return NULL;
}

static const char *check_line_primitive(const struct node *node) {
    REQUIRE(node->shape.rank == 3, "it does not have three axes");
    const struct node *x = node->operands[0];
    switch (node->primitive) {
    case SCAN:
        REQUIRE(is_like(x, node), "its operand has another type or shape");
        return can_combine(node) ? NULL : "it combines by an unsuitable primitive";
    case MERGE:
        REQUIRE(node->type == CLD_I64 && is_like(node->operands[1], node) &&
                    shape_equal(&x->shape, &node->shape),
                "an operand has the wrong type or shape");
        return node->merge.width > 0 ? NULL : "its runs are empty";
    case SCATTER: return check_scatter(node);
    default: return check_suppress(node);
    }
}

static const char *check_pack(const struct node *node) {
    const struct shape *from = &node->operands[0]->shape;
    REQUIRE(node->shape.rank == PRODUCT_RANK &&
                equal_but_along(from, &node->shape, AXIS(ROW_AXIS) | AXIS(COLUMN_AXIS)),
            "its operand has other batches");
    int64_t rows = from->dims[ROW_AXIS], columns = from->dims[COLUMN_AXIS], panel = node->panel;
    int64_t lines = rows, length = ROUND_UP(columns, 8);
    if (panel) lines = CEIL_DIV(columns, panel), length = rows * panel;
    if (node->in_triples) lines = CEIL_DIV(rows, TRIPLE_STEP), length = triple_line(columns);
    REQUIRE(node->shape.dims[ROW_AXIS] == lines && node->shape.dims[COLUMN_AXIS] == length,
            "its shape is not that of its operand once packed");
    return NULL;
}

static const char *check_range(const struct node *node) {
    const struct node *zeros = node->operands[0], *x = node->operands[1];
    REQUIRE(node->type == CLD_F32 && zeros->type == CLD_F32 && x->type == CLD_F32 &&
                x->shape.rank == 2 && shape_equal(&node->shape, &SHAPE(x->shape.dims[0], 2)) &&
                count_of(zeros) == count_of(node),
            "it or an operand has the wrong type or shape");
    return NULL;
}

static const char *check_primitive(const struct node *node) {
    if (is_leaf(node->primitive)) return check_leaf(node);
    if (is_elementwise(node->primitive)) return check_elementwise(node);
    if (is_loop_primitive(node->primitive)) return check_loop_primitive(node);
    switch (node->primitive) {
    case VIEW: return check_view(node);
    case GATHER: return check_gather(node);
    case CONCAT: return check_concat(node);
    case REDUCE: return check_reduce(node);
    case PACK_BLOCKS:
    case DEQUANTIZE: return check_block_primitive(node);
    case ATTENTION: return check_attention(node);
    case MATMUL: return check_product(node);
    case RECURRENCE: return check_recurrence(node);
    case PACK: return check_pack(node);
    case RANGE: return check_range(node);
    case SCAN:
    case SCATTER:
    case MERGE:
    case SUPPRESS: return check_line_primitive(node);
    default: return "the validator does not know its primitive";
    }
}

// `defined` marks, by id, the nodes that come before this one.
static const char *check_node(const struct graph *graph, const struct node *node,
                              const bool *defined) {
    REQUIRE(node->graph == graph && node->id < graph->node_count, "it is not of this graph");
    REQUIRE(!defined[node->id], "it comes twice");
    REQUIRE(node->primitive < PRIMITIVE_COUNT, "it has no primitive");
    REQUIRE(type_size(node->type) && is_shape(&node->shape),
            "no tensor can have its type and shape");
    REQUIRE(node->stored == node->type ||
                (!node->is_result && type_widened(node->stored) == type_widened(node->type)),
            "it is stored in an unsuitable type");

    int arity = primitives[node->primitive].arity;
    REQUIRE(arity == VARIADIC ? node->operand_count > 0 : node->operand_count == (size_t)arity,
            "it has the wrong number of operands");
    for (size_t i = 0; i < node->operand_count; i++) {
        const struct node *operand = node->operands[i];
        REQUIRE(operand->graph == graph && defined[operand->id],
                "an operand does not come before it");
        REQUIRE(operand->constant || !node->constant,
                "it is marked constant, yet an operand varies");
    }
    const char *rule = check_scope(node);
    return rule ? rule : check_primitive(node);
}

void fail_validation(struct graph *graph, const struct node *node, const char *pass,
                     const char *rule) {
    graph->label = node->label;
    graph_fail(graph, CLD_INTERNAL, "after the pass %s, %%%" PRIu32 " (%s) is invalid: %s", pass,
               node->id, node->primitive < PRIMITIVE_COUNT ? primitives[node->primitive].name : "?",
               rule);
}

void validate_nodes(struct graph *graph, const node_list *results, const node_list *order,
                    const char *pass) {
    bool *defined = ARENA_NEW(&graph->arena, bool, graph->node_count);
    for (size_t n = 0; n < order->count; n++) {
        const char *rule = check_node(graph, order->items[n], defined);
        if (rule) fail_validation(graph, order->items[n], pass, rule);
        defined[order->items[n]->id] = true;
    }
    for (size_t i = 0; i < results->count; i++) {
        const struct node *result = results->items[i];
        if (!defined[result->id] || !result->is_result)
            fail_validation(graph, result, pass, "a result is missing, listed twice or not marked");
        defined[result->id] = false;
    }
}
