// Normalisations that other families build on. They work in f32 at least, and keep the type of x.
#pragma once

#include "daemon/compiler/ir/builder.h"

tensor softmax(tensor x, axis_set axes);
tensor log_softmax(tensor x, axis_set axes);
// Marks `probabilities`, which the caller has just computed in its own way, as the softmax of x,
// for the passes and for the gradient.
tensor as_softmax(tensor probabilities, tensor x, axis_set axes);

struct moments {
    tensor mean, centered, variance;
};

// These are in the type of x: widen it first.
struct moments moments_of(tensor x, axis_set axes);
