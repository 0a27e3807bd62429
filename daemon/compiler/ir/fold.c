#include "daemon/compiler/ir/fold.h"

#include <inttypes.h>
#include <math.h>

static bool on_floats(enum primitive primitive, double a, double b, union scalar *result) {
    switch (primitive) {
    case NEGATE: result->real = -a; return true;
    case ABS: result->real = fabs(a); return true;
    case FLOOR: result->real = floor(a); return true;
    case CEIL: result->real = ceil(a); return true;
    case ROUND: result->real = rint(a); return true;
    case SQRT: result->real = sqrt(a); return true;
    case ADD: result->real = a + b; return true;
    case SUBTRACT: result->real = a - b; return true;
    case MULTIPLY: result->real = a * b; return true;
    case DIVIDE: result->real = a / b; return true;
    case POWER: result->real = pow(a, b); return true;
    case MAXIMUM: result->real = a > b || isnan(a) ? a : b; return true;
    case MINIMUM: result->real = a < b || isnan(a) ? a : b; return true;
    case EQUAL: result->whole = a == b; return true;
    case LESS: result->whole = a < b; return true;
    case LESS_EQUAL: result->whole = a <= b; return true;
    default: return false;
    }
}

static bool on_integers(enum primitive primitive, int64_t a, int64_t b, int64_t *result) {
    int64_t negated = (int64_t)(0 - (uint64_t)a);
    switch (primitive) {
    case NEGATE: *result = negated; return true;
    case ABS: *result = a < 0 ? negated : a; return true;
    case ADD: *result = (int64_t)((uint64_t)a + b); return true;
    case SUBTRACT: *result = (int64_t)((uint64_t)a - b); return true;
    case MULTIPLY: *result = (int64_t)((uint64_t)a * b); return true;
    case DIVIDE: *result = b == 0 ? 0 : b == -1 ? negated : a / b; return true;
    case REMAINDER: *result = b == 0 || b == -1 ? 0 : a % b; return true;
    case MAXIMUM: *result = MAX(a, b); return true;
    case MINIMUM: *result = MIN(a, b); return true;
    case EQUAL: *result = a == b; return true;
    case LESS: *result = a < b; return true;
    case LESS_EQUAL: *result = a <= b; return true;
    case AND: *result = a & b; return true;
    case OR: *result = a | b; return true;
    case XOR: *result = a ^ b; return true;
    case SHIFT_RIGHT: *result = a >> MIN((uint64_t)b, 63); return true;
    default: return false;
    }
}

static bool apply(enum primitive primitive, cld_type type, union scalar a, union scalar b,
                  union scalar *result) {
    if (type_is_float(type)) return on_floats(primitive, a.real, b.real, result);
    return type != CLD_U64 && on_integers(primitive, a.whole, b.whole, &result->whole);
}

static bool fold_element(const struct node *node, int64_t i, union scalar *result) {
    cld_type type = node->operands[0]->type;
    union scalar a = node->operands[0]->known[i];
    union scalar b = node->operands[node->operand_count - 1]->known[i];
    switch (node->primitive) {
    case CAST: *result = scalar_convert(type, node->type, a); return true;
    case BITCAST: *result = a; return !type_is_float(type) && !type_is_float(node->type);
    case WHERE: *result = a.whole ? node->operands[1]->known[i] : b; return true;
    case CHECK_INDEX:
        if (a.whole < -b.whole || a.whole >= b.whole)
            graph_fail(node->graph, CLD_INVALID, INDEX_OUT_OF_RANGE, a.whole, b.whole);
        result->whole = a.whole < 0 ? a.whole + b.whole : a.whole;
        return true;
    default: return apply(node->primitive, type, a, b, result);
    }
}

static int64_t position(const struct layout *layout, int64_t index) {
    int64_t at = layout->offset;
    for (int i = layout->shape.rank - 1; i >= 0; i--) {
        at += index % layout->shape.dims[i] * layout->strides[i];
        index /= layout->shape.dims[i];
    }
    return at;
}

static union scalar gathered(const struct node *node, int64_t i) {
    int64_t index = MAX(0, MIN(node->operands[1]->known[i].whole, node->gather.extent - 1));
    return node->operands[0]->known[node->operands[2]->known[i].whole + index * node->gather.step];
}

static void fold_concat(const struct node *node, union scalar *result) {
    int64_t outer = shape_count_over(&node->shape, AXES(0, node->axis));
    for (int64_t row = 0; row < outer; row++)
        for (size_t p = 0; p < node->operand_count; p++) {
            int64_t run = count_of(node->operands[p]) / outer;
            for (int64_t i = 0; i < run; i++) *result++ = node->operands[p]->known[row * run + i];
        }
}

static bool fold_reduce(const struct node *node, union scalar *result) {
    const struct node *operand = node->operands[0];
    struct layout into = layout_dense(&node->shape);
    into.shape = operand->shape;
    for (int i = 0; i < into.shape.rank; i++)
        if (node->combine.axes & AXIS(i)) into.strides[i] = 0;
    for (int64_t i = 0; i < count_of(node); i++)
        result[i] = identity_of(node->combine.by, node->type);
    for (int64_t i = 0; i < count_of(operand); i++) {
        union scalar *total = &result[position(&into, i)];
        if (!apply(node->combine.by, node->type, *total, operand->known[i], total)) return false;
    }
    return true;
}

static bool fold_into(const struct node *node, union scalar *result) {
    if (node->primitive == REDUCE) return fold_reduce(node, result);
    if (node->primitive == CONCAT) {
        fold_concat(node, result);
        return true;
    }
    for (int64_t i = 0; i < count_of(node); i++) {
        if (node->primitive == IOTA) result[i].whole = i;
        else if (node->primitive == GATHER) result[i] = gathered(node, i);
        else if (node->primitive == VIEW)
            result[i] = node->operands[0]->known[position(node->layout, i)];
        else if (!is_elementwise(node->primitive) || !fold_element(node, i, &result[i]))
            return false;
    }
    return true;
}

static bool has_known_operands(const struct node *node) {
    for (size_t i = 0; i < node->operand_count; i++)
        if (!node->operands[i]->known) return false;
    return true;
}

bool fold_to(const struct node *node, union scalar *result) {
    if (!has_known_operands(node) || !fold_into(node, result)) return false;
    for (int64_t i = 0; i < count_of(node); i++) result[i] = scalar_narrow(node->type, result[i]);
    return true;
}

const union scalar *fold(const struct node *node) {
    int64_t count = count_of(node);
    if (count == 0 || count > MAX_FOLDED) return NULL;
    if (node->primitive == WEIGHT || node->primitive == LITERAL)
        return fold_bytes(node->graph, node->type, node->data.bytes, count);
    if (!has_known_operands(node)) return NULL;
    union scalar *result = ARENA_NEW(&node->graph->arena, union scalar, count);
    return fold_to(node, result) ? result : NULL;
}

const union scalar *fold_bytes(struct graph *graph, cld_type type, const void *bytes,
                               int64_t count) {
    union scalar *elements = ARENA_NEW(&graph->arena, union scalar, count);
    for (int64_t i = 0; i < count; i++) elements[i] = scalar_read(type, bytes, i);
    return elements;
}

union scalar identity_of(enum primitive combine, cld_type type) {
    if (combine == MAXIMUM) return scalar_lowest(type);
    if (combine == MINIMUM) return scalar_highest(type);
    return scalar_convert(CLD_I64, type, (union scalar){.whole = combine == MULTIPLY});
}
