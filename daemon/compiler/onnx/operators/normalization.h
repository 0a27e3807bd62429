// Normalisations that other families build on. They work in f32 at least, and keep the type of x.
#pragma once

#include "daemon/compiler/ir/softmax.h"

struct moments {
    tensor mean, centered, variance;
};

// These are in the type of x: widen it first.
struct moments moments_of(tensor x, axis_set axes);
