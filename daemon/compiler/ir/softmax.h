// Softmax and its kin. They work in f32 at least, and keep the type of x.
#pragma once

#include "daemon/compiler/ir/builder.h"

tensor softmax(tensor x, axis_set axes);
// The softmax along the last axis, which gives zeros for a row that is all -inf. x is widened.
tensor softmax_or_zeros(tensor x);
tensor log_softmax(tensor x, axis_set axes);
