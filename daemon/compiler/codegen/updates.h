// Updates in place. A scatter is written as a copy of its operand, and then a launch that updates
// the copy. These functions remove the copies that nothing needs, so that a scatter costs as much
// as its updates.
#pragma once

#include "daemon/compiler/codegen/planner.h"
#include "daemon/compiler/ir/group.h"

// Before launches are written: a result that only reshapes a scatter shares the scatter's buffer,
// and loses its group.
void lay_out_updates(struct planner *planner, group_list *groups);
// After launches are written: drops each copy whose source no later launch uses. Scratch memory is
// then updated where it lies. One of the job's values becomes the `origin` of a result.
void elide_copies(struct planner *planner);
