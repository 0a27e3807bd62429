// Reductions that other families build on.
#pragma once

#include "daemon/compiler/ir/builder.h"

// Where along `axis` x first has its MAXIMUM or MINIMUM, or a NaN. The axis stays, with size 1.
tensor position_of_extreme(enum primitive extreme, tensor x, int axis);
// The first or last position of the extreme, as a loop of comparisons finds it: a NaN wins only if
// the axis starts with it. The axis stays, with size 1.
tensor position_skipping_nans(enum primitive extreme, tensor x, int axis, bool from_end);
