// Takes long reductions in parts, so that they occupy the whole device even if their results are
// few, and no work-group outlasts a slice.
#pragma once

#include "daemon/compiler/ir/graph.h"
#include "daemon/compiler/passes/target.h"

enum { LONGEST_COLUMN = 4096 }; // That one work-item reduces.

void split_long_reductions(struct graph *graph, const node_list *order,
                           const struct target *target);
