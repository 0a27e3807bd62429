// Reductions that other families build on.
#pragma once

#include "daemon/graph/builder.h"

// Where along `axis` x first has its MAXIMUM or MINIMUM. The axis stays, with size 1.
tensor position_of_extreme(enum primitive extreme, tensor x, int axis);
