// The gradient rule of each primitive. In all of them y is the node, and g is its gradient.
#include <math.h>

#include "daemon/compiler/transforms/gradient_rules.h"

static tensor is_zero(tensor x) { return equal(x, like(x, 0)); }
static tensor only_if(tensor condition, tensor x) { return where(condition, x, like(x, 0)); }
static tensor unless(tensor condition, tensor x) { return where(condition, like(x, 0), x); }
static tensor negated(tensor x) { return unary(NEGATE, x); }
static tensor root(tensor x) { return unary(SQRT, x); }
static tensor one_minus(tensor x) { return subtract(like(x, 1), x); }

// Makes a NaN product 0 where g is 0. A branch that `where` did not choose gets a gradient of 0,
// and often has no finite slope: that is why it was not chosen.
static tensor guarded(tensor g, tensor product) {
    return unless(binary(AND, is_zero(g), is_nan(product)), product);
}

static tensor scaled(tensor g, tensor slope) { return guarded(g, multiply(g, slope)); }
static tensor over(tensor g, tensor divisor) { return guarded(g, divide(g, divisor)); }

// Elementwise

static tensor of_unary(tensor y, tensor x, tensor g) {
    switch (y->primitive) {
    case COPY: return g;
    case CAST: return cast(g, x->type);
    case NEGATE: return negated(g);
    case ABS: return where(less(x, like(x, 0)), negated(g), unless(is_zero(x), g));
    case FLOOR:
    case CEIL:
    case ROUND: return broadcast(like(x, 0), x->shape);
    case SQRT: return over(g, times(y, 2));
    case EXP: return scaled(g, y);
    case EXPM1: return scaled(g, unary(EXP, x));
    case LOG: return over(g, x);
    case LOG1P: return over(g, plus(x, 1));
    case SIN: return multiply(g, unary(COS, x));
    case COS: return negated(multiply(g, unary(SIN, x)));
    case TAN: return scaled(g, plus(square(y), 1));
    case ASIN: return over(g, root(one_minus(square(x))));
    case ACOS: return negated(over(g, root(one_minus(square(x)))));
    case ATAN: return divide(g, plus(square(x), 1));
    case SINH: return scaled(g, unary(COSH, x));
    case COSH: return scaled(g, unary(SINH, x));
    case TANH: return multiply(g, one_minus(square(y)));
    case ASINH: return divide(g, root(plus(square(x), 1)));
    case ACOSH: return over(g, root(plus(square(x), -1)));
    case ATANH: return over(g, one_minus(square(x)));
    case ERF: return multiply(g, times(unary(EXP, negated(square(x))), M_2_SQRTPI));
    default: return NULL;
    }
}

static bool give(tensor *gradients, tensor first, tensor second) {
    gradients[0] = first;
    gradients[1] = second;
    return true;
}

// A tie goes to b, so that relu is flat at 0. Comparing with y spares a from being kept in memory.
static bool of_extreme(tensor y, tensor b, tensor g, tensor *gradients) {
    return give(gradients, unless(equal(y, b), g), only_if(equal(y, b), g));
}

static bool of_power(tensor y, tensor a, tensor b, tensor g, tensor *gradients) {
    tensor slope = unless(is_zero(b), multiply(b, binary(POWER, a, plus(b, -1))));
    return give(gradients, scaled(g, slope),
                scaled(g, unless(is_zero(a), multiply(y, unary(LOG, a)))));
}

static bool of_binary(tensor y, tensor a, tensor b, tensor g, tensor *gradients) {
    switch (y->primitive) {
    case ADD: return give(gradients, g, g);
    case SUBTRACT: return give(gradients, g, negated(g));
    case MULTIPLY: return give(gradients, multiply(g, b), multiply(g, a));
    case DIVIDE: return give(gradients, over(g, b), scaled(g, negated(divide(y, b))));
    case REMAINDER: return give(gradients, g, scaled(g, unary(ROUND, divide(subtract(y, a), b))));
    case POWER: return of_power(y, a, b, g, gradients);
    case MAXIMUM:
    case MINIMUM: return of_extreme(y, b, g, gradients);
    default: return false;
    }
}

// Combinations of many elements

static tensor without_zeros(tensor x) { return where(is_zero(x), like(x, 1), x); }
static tensor zero_marks(tensor x) { return cast(is_zero(x), CLD_I32); }

// The product of the other factors, given how many of all are 0, and the product of the rest.
static tensor other_factors(tensor x, tensor zeros, tensor product) {
    return only_if(equal(zeros, zero_marks(x)), divide(product, without_zeros(x)));
}

// Elements that tie for a maximum or a minimum share its gradient.
static tensor of_reduce(tensor y, tensor x, tensor g) {
    axis_set axes = y->combine.axes;
    if (y->combine.by == ADD) return broadcast(g, x->shape);
    if (y->combine.by == MULTIPLY)
        return multiply(g, other_factors(x, reduce(ADD, zero_marks(x), axes),
                                         reduce(MULTIPLY, without_zeros(x), axes)));
    tensor winners = reduce(ADD, widen(cast(equal(x, y), g->type)), axes);
    return only_if(equal(x, y), cast(divide(widen(g), winners), g->type));
}

static tensor sums_from_the_end(tensor x) { return flip(scan(ADD, flip(x, 1), 1), 1); }

// Only running sums and running products are ever made of floats.
static tensor of_scan(tensor y, tensor x, tensor g) {
    if (y->combine.by == ADD) return sums_from_the_end(g);
    if (y->combine.by != MULTIPLY) return NULL;
    tensor zeros = scan(ADD, zero_marks(x), 1);
    tensor is_first_zero = binary(AND, is_zero(x), equal(zeros, like(zeros, 1)));
    tensor past_zero = scan(MULTIPLY, where(is_first_zero, like(x, 1), x), 1);
    return where(is_first_zero, sums_from_the_end(multiply(g, past_zero)),
                 divide(sums_from_the_end(multiply(g, y)), without_zeros(x)));
}

static void of_scatter(tensor y, tensor g, tensor *gradients) {
    tensor x = y->operands[0], at = y->operands[1], updates = y->operands[2];
    tensor lands = equal(at, clamp(at, like(at, 0), like(at, (double)size_of(x, 1) - 1)));
    tensor to_x = g, to_updates = gather_elements(g, at, 1);
    if (y->combine.by == COPY) {
        to_x = scatter(COPY, g, at, broadcast(like(g, 0), updates->shape));
    } else if (y->combine.by == MULTIPLY) {
        tensor zeros = scatter(ADD, zero_marks(x), at, zero_marks(updates));
        tensor product = scatter(MULTIPLY, without_zeros(x), at, without_zeros(updates));
        to_x = multiply(g, other_factors(x, zeros, product));
        to_updates = multiply(to_updates, other_factors(updates, gather_elements(zeros, at, 1),
                                                        gather_elements(product, at, 1)));
    } else if (y->combine.by != ADD) {
        tensor stays = equal(x, y), wins = equal(updates, gather_elements(y, at, 1));
        tensor share = divide(g, scatter(ADD, cast(stays, g->type), at, cast(wins, g->type)));
        to_x = only_if(stays, share);
        to_updates = only_if(wins, gather_elements(share, at, 1));
    }
    gradients[0] = to_x;
    gradients[2] = only_if(lands, to_updates);
}

// One work-item adds the whole gradient up, so the builder gives its own gathers faster rules.
static tensor of_gather(tensor y, tensor g) {
    struct graph *graph = y->graph;
    tensor table = y->operands[0];
    tensor index = clamp(y->operands[1], integer(graph, 0), integer(graph, y->gather.extent - 1));
    tensor at = add(y->operands[2], multiply(index, integer(graph, y->gather.step)));
    struct shape line = SHAPE(1, count_of(y), 1);
    g = widen(g);
    tensor sums = scatter(ADD, broadcast(like(g, 0), SHAPE(1, count_of(table), 1)),
                          reshape(at, line), reshape(g, line));
    return cast(reshape(sums, table->shape), table->type);
}

static void of_concat(tensor y, tensor g, tensor *gradients) {
    int64_t start = 0;
    for (size_t i = 0; i < y->operand_count; start += size_of(y->operands[i++], y->axis))
        gradients[i] = slice(g, y->axis, start, size_of(y->operands[i], y->axis), 1);
}

// left x right, lying in memory as `model` does, so that an update reads both along their lines.
static tensor product_like(tensor model, tensor left, tensor right) {
    struct layout layout;
    memory_of(model, &layout);
    bool is_transposed = layout.strides[rank_of(model) - 2] == 1 && size_of(model, -1) > 1;
    return is_transposed ? transpose(matmul(transpose(right), transpose(left)))
                         : matmul(left, right);
}

static void of_matmul(tensor y, tensor g, tensor *gradients) {
    tensor a = y->operands[0], b = y->operands[1];
    if (y->matmul.window) differentiate_convolution(y, g, gradients);
    else give(gradients, product_like(a, g, transpose(b)), product_like(b, transpose(a), g));
}

static bool has_rule(tensor y, tensor g, tensor *gradients) {
    tensor x = y->operands[0];
    switch (y->primitive) {
    case WHERE: return give(gradients + 1, only_if(x, g), unless(x, g));
    case GATHER: return (gradients[0] = of_gather(y, g));
    case REDUCE: return (gradients[0] = of_reduce(y, x, g));
    case SCAN: return (gradients[0] = of_scan(y, x, g));
    case CONCAT: of_concat(y, g, gradients); return true;
    case SCATTER: of_scatter(y, g, gradients); return true;
    case ATTENTION: differentiate_attention(y, g, gradients); return true;
    case MATMUL: of_matmul(y, g, gradients); return true;
    default:
        if (y->operand_count == 1) return (gradients[0] = of_unary(y, x, g));
        return of_binary(y, x, y->operands[1], g, gradients);
    }
}

void apply_gradient_rule(tensor y, tensor gradient, tensor *gradients) {
    if (!has_rule(y, gradient, gradients))
        graph_fail(y->graph, CLD_UNSUPPORTED, "the primitive %s has no gradient rule",
                   primitives[y->primitive].name);
}
