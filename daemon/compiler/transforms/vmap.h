// Batching by construction, as JAX's vmap does it.
//
// The graph is lowered at one job's shapes. Every value that depends on the job then gains a new
// first axis, with a slot for each job, by a rule for each primitive. No rule reads across that
// axis, so no job can see another, whatever the graph does with its own axes and their sizes.
#pragma once

#include "daemon/compiler/ir/builder.h"

// Returns each of `values` as [slots, ...]. Each input of the graph comes to have that form too.
tensor *batch_values(struct graph *graph, const node_list *values, int64_t slots);
