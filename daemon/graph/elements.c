#include "daemon/graph/elements.h"

enum { MAX_DEPTH = 64 };

union scalar literal_element(const struct node *literal, int64_t at) {
    return literal->known ? literal->known[at]
                          : scalar_read(literal->type, literal->data.bytes, at);
}

static int64_t position_in(const struct layout *layout, int64_t at) {
    int64_t position = layout->offset;
    for (int i = layout->shape.rank; i--; at /= layout->shape.dims[i])
        position += at % layout->shape.dims[i] * layout->strides[i];
    return position;
}

// Makes `*at` a position in the piece that it returns.
static const struct node *piece_at(const struct node *concat, int64_t *at) {
    int64_t inner = shape_count_over(&concat->shape, AXES(concat->axis + 1, concat->shape.rank));
    int64_t line = inner * concat->shape.dims[concat->axis], rest = *at % line;
    for (struct node *const *piece = concat->operands;; piece++) {
        int64_t length = inner * (*piece)->shape.dims[concat->axis];
        if (rest < length) {
            *at = *at / line * length + rest;
            return *piece;
        }
        rest -= length;
    }
}

static bool combine(enum primitive primitive, int64_t a, int64_t b, int64_t *element) {
    switch (primitive) {
    case ADD: return !__builtin_add_overflow(a, b, element);
    case SUBTRACT: return !__builtin_sub_overflow(a, b, element);
    case MULTIPLY: return !__builtin_mul_overflow(a, b, element);
    case CHECK_INDEX: *element = a; return a >= 0 && a < b;
    default: return false;
    }
}

static bool evaluate(const struct node *node, int64_t at, int depth, size_t *budget,
                     int64_t *element) {
    if (node->type != CLD_I64 || depth++ == MAX_DEPTH || !*budget) return false;
    --*budget;
    int64_t a, b;
    switch (node->primitive) {
    case IOTA: *element = at; return true;
    case WEIGHT:
    case LITERAL: *element = literal_element(node, at).whole; return true;
    case COPY:
    case CAST: return evaluate(node->operands[0], at, depth, budget, element);
    case VIEW:
        return evaluate(node->operands[0], position_in(node->layout, at), depth, budget, element);
    case CONCAT: node = piece_at(node, &at); return evaluate(node, at, depth, budget, element);
    default:
        return is_elementwise(node->primitive) && node->operand_count == 2 &&
               evaluate(node->operands[0], at, depth, budget, &a) &&
               evaluate(node->operands[1], at, depth, budget, &b) &&
               combine(node->primitive, a, b, element);
    }
}

bool element_at(const struct node *node, int64_t at, size_t *budget, int64_t *element) {
    return evaluate(node, at, 0, budget, element);
}
