// The gradient rules of the primitives, which gradient.c applies as it walks the graph backwards.
#pragma once

#include "daemon/compiler/ir/custom_gradient.h"

// Sets gradients[i] for each operand of y, from the gradient of y. Operands that get no gradient
// are left NULL. It serves any primitive but VIEW.
void apply_gradient_rule(tensor y, tensor gradient, tensor *gradients);
// The rule of a MATMUL that has a window.
void differentiate_convolution(tensor product, tensor gradient, tensor *gradients);
// The rule of ATTENTION.
void differentiate_attention(tensor y, tensor gradient, tensor *gradients);

// The gradient of a view, and where that view's elements lie in its operand.
struct view_gradient {
    tensor values;
    struct layout layout;
};

// The rule of VIEW, for all the views of one tensor at once: the gradient of that tensor, which has
// this shape. Changes `views`.
tensor sum_view_gradients(struct view_gradient *views, size_t count, struct shape shape);
