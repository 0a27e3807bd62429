// Decides which nodes are stored in memory, and gathers the rest into the kernels that read them.
//
// It walks from the results backwards. A node joins its reader's group if that is its only use;
// otherwise it is stored, and starts a group of its own. A group can hold one matrix product, or
// any number of reductions over the same row, which is how a softmax or a layer norm becomes one
// kernel without being known by name.
#pragma once

#include "daemon/compiler/passes/group.h"

typedef LIST(struct group *) group_list;

// The groups, in an order in which they can run. They live in the graph's arena.
group_list fuse(struct graph *graph, const node_list *order);
