// Reverse-mode gradients.
//
// Each primitive has a rule, so every operator has a gradient without knowing it. A gradient is
// made of primitives like any other value: it is fused, uses the tuned kernels, and can be
// differentiated again. Where the rules of the primitives would be slow or would lose digits, a
// lowering gives its result a rule of its own.
#pragma once

#include "daemon/compiler/ir/builder.h"

// Stands in for all the primitives between `operands` and `result`.
struct derivation {
    // Sets gradients[i] for each operand, in its shape, from the gradient of the result.
    void (*rule)(const struct derivation *derivation, tensor gradient, tensor *gradients);
    tensor *operands;
    size_t operand_count;
    axis_set axes;       // These two are for the rule.
    const void *details; // In the graph's arena.
    tensor result;
};

// Returns y, which must have just been made, from no float that varies other than the operands.
tensor derived(tensor y, struct derivation derivation);
// The elements of x, through which no gradient flows back.
tensor detach(tensor x);
// Call this before changing what a node is. Gradients go on flowing to what it was made of.
void remember_origin(tensor x);

// The gradient of the sum of y with respect to each of `xs`. No x may be a view, a known value or
// another name for some other value, since the builder looks through those. If no gradient reaches
// one, it is NULL.
tensor *gradients_of(tensor y, const tensor *xs, size_t count);
// The node that keeps gradients from flowing from y to x, or NULL if y does not depend on x.
tensor find_obstacle(tensor y, tensor x);

// The rest is for the files that hold rules.

// As a derivation's rule, for any primitive but VIEW. Operands that get none are left NULL.
void apply_rule(tensor y, tensor gradient, tensor *gradients);
// The rule of a MATMUL that has a window.
void differentiate_convolution(tensor product, tensor gradient, tensor *gradients);

// The gradient of a view, and where that view's elements lie in its operand.
struct portion {
    tensor values;
    struct layout layout;
};

// The gradient of a tensor of this shape, from those of its views. Changes `portions`.
tensor assemble_portions(struct portion *portions, size_t count, struct shape shape);

// Adds two tensors, of which the first may be NULL.
static inline tensor accumulate(tensor sum, tensor term) { return sum ? add(sum, term) : term; }
