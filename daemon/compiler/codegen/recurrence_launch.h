// The kernels of recurrent layers (ir/recurrence.h).
#pragma once

#include "daemon/compiler/codegen/planner.h"
#include "daemon/compiler/ir/group.h"

// A narrow kernel is tested at its layer's own size, and any other at this size, which is wide.
enum { TESTED_SIZE = 141 };

// The width of the panels in which the target's kernel reads the weights of `size` units.
int64_t recurrence_panel(const struct target *target, int64_t size);
int64_t most_steps_of_round(struct recurrence_form form);
void write_recurrence(struct planner *planner, const struct group *group);
