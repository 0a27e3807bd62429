// Normalisations that other families build on. They work in f32 at least, and keep the type of x.
#pragma once

#include "daemon/compiler/ir/builder.h"

tensor softmax(tensor x, axis_set axes);
tensor log_softmax(tensor x, axis_set axes);
// Tells the passes that `shares`, which were just made in some other way, are the softmax of x.
tensor as_softmax(tensor shares, tensor x, axis_set axes);
