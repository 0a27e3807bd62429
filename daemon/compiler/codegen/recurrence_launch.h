// The kernels of recurrent layers (ir/recurrence.h).
#pragma once

#include "daemon/compiler/codegen/planner.h"
#include "daemon/compiler/ir/group.h"

// The width of the panels in which the target's kernel reads the weights of `size` units.
int64_t recurrence_panel(const struct target *target, int64_t size);
void write_recurrence(struct planner *planner, const struct group *group);
