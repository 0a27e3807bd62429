// Puts a graph's loops in a plan: their buffers, and the ranges of launches that they repeat.
//
// A carried value has a buffer of two halves. A trip reads one half and writes the other, and the
// next trip does the reverse. A row is written straight into its stack, and a trip's number is read
// from a table. Only the offset of a buffer changes from trip to trip, so no kernel knows of loops.
#pragma once

#include "daemon/compiler/codegen/planner.h"
#include "daemon/compiler/ir/group.h"

// Gives the loops' values their buffers, and removes the groups of the loop primitives, which need
// no launch. Call it before any launch is written.
void lay_out_loops(struct planner *planner, group_list *groups);
// Makes the launches from `first` on a part of `loop`, which may be NULL.
void add_launches_to_loop(struct planner *planner, const struct loop *loop, size_t first);
// How many times the launches of a group run in a job.
double group_repeats(struct planner *planner, const struct group *group);
