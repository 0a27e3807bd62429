// Gradient rules that a formula supplies for itself, as with JAX's custom_vjp. They serve where the
// rules of the formula's primitives would be slow or would lose digits.
#pragma once

#include "daemon/compiler/ir/builder.h"

// Stands in for all the primitives between `operands` and `result`.
struct custom_gradient {
    // Sets gradients[i] for each operand, in its shape, from the gradient of the result.
    void (*rule)(const struct custom_gradient *custom, tensor gradient, tensor *gradients);
    tensor *operands;
    size_t operand_count;
    axis_set axes;       // For the rule's own use.
    const void *details; // For the rule's own use. It must last as long as the graph.
    tensor result;       // Set by with_custom_gradient.
};

// Gives y the rule, and returns y. It must have just been made, from no float that varies other
// than the rule's operands.
tensor with_custom_gradient(tensor y, struct custom_gradient custom);
// The elements of x, through which no gradient flows back.
tensor detach(tensor x);
// Call this before changing what a node is, so that gradients go on flowing to what it was made of.
void remember_origin(tensor x);

// Adds two tensors, of which the first may be NULL.
static inline tensor accumulate(tensor sum, tensor term) { return sum ? add(sum, term) : term; }
