// Takes long reductions that have few results in parts, so that they occupy the whole device.
#pragma once

#include "daemon/graph/graph.h"
#include "daemon/passes/target.h"

void split_long_reductions(struct graph *graph, const node_list *order,
                           const struct target *target);
