#include "daemon/compiler/ir/softmax.h"

#include <math.h>

#include "daemon/compiler/ir/custom_gradient.h"

// x less its maximum: at most 0, so that exp cannot overflow.
static tensor less_maximum(tensor x, axis_set axes) {
    return subtract(x, reduce(MAXIMUM, x, axes));
}

static void derive_softmax(const struct custom_gradient *custom, tensor gradient,
                           tensor *gradients) {
    tensor probabilities = widen(custom->result), g = widen(gradient);
    tensor expected = reduce(ADD, multiply(g, probabilities), custom->axes);
    gradients[0] = cast(multiply(probabilities, subtract(g, expected)), gradient->type);
}

// Marks `probabilities` as the softmax of x, for the passes and for the gradient.
static tensor as_softmax(tensor probabilities, tensor x, axis_set axes) {
    if (rank_of(x) && axes == AXIS(rank_of(x) - 1)) probabilities->softmax.scores = x;
    return with_custom_gradient(probabilities,
                                (struct custom_gradient){derive_softmax, OPERANDS(x), axes});
}

static void derive_log_softmax(const struct custom_gradient *custom, tensor gradient,
                               tensor *gradients) {
    tensor probabilities = unary(EXP, widen(custom->result)), g = widen(gradient);
    gradients[0] =
        cast(subtract(g, multiply(probabilities, reduce(ADD, g, custom->axes))), gradient->type);
}

tensor softmax(tensor x, axis_set axes) {
    tensor weights = unary(EXP, less_maximum(widen(x), axes));
    tensor probabilities = cast(multiply(weights, reciprocal(reduce(ADD, weights, axes))), x->type);
    return as_softmax(probabilities, x, axes);
}

// Any other row sums to 1 or more before the division.
tensor softmax_or_zeros(tensor x) {
    axis_set last = AXIS(rank_of(x) - 1);
    tensor peak = reduce(MAXIMUM, x, last);
    peak = where(equal(peak, like(peak, -INFINITY)), like(peak, 0), peak);
    tensor weights = unary(EXP, subtract(x, peak));
    tensor probabilities = divide(weights, maximum(reduce(ADD, weights, last), like(x, 1)));
    probabilities->softmax.zeroes_empty_rows = true;
    return as_softmax(probabilities, x, last);
}

tensor log_softmax(tensor x, axis_set axes) {
    tensor logs = less_maximum(widen(x), axes);
    logs = cast(subtract(logs, unary(LOG, reduce(ADD, unary(EXP, logs), axes))), x->type);
    return with_custom_gradient(logs,
                                (struct custom_gradient){derive_log_softmax, OPERANDS(x), axes});
}
