// Reverse-mode gradients.
//
// Each primitive has a rule, so every operator has a gradient without knowing it. A gradient is
// made of primitives like any other value: it is fused, uses the tuned kernels, and can be
// differentiated again. A lowering can also give its result a rule of its own: see
// ir/custom_gradient.h.
#pragma once

#include "daemon/compiler/ir/custom_gradient.h"

// The gradient of the sum of y with respect to each of `xs`. No x may be a view, a known value or
// another name for some other value, since the builder looks through those. An x that no gradient
// reaches gets NULL.
tensor *gradients_of(tensor y, const tensor *xs, size_t count);
// The node that keeps gradients from flowing from y to x, or NULL if y does not depend on x.
tensor find_obstacle(tensor y, tensor x);
