// What a group's expression costs, for the scheduler's first estimate of a launch.
#pragma once

#include "daemon/compiler/codegen/writer.h"

// Adds to the launch's `flops` and `slow_flops`. `lane_axis` is -1 if the expression is scalar.
void count_expression_flops(struct launch *launch, const struct group *group, int lane_axis);
// Whether the term is a slow function, or a load that vectors along `lane_axis` cannot take whole.
bool may_be_slow(const struct term *term, int lane_axis);
