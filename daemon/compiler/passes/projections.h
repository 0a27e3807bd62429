// Makes one wide product of three that apply constant weights and biases to the same operand, as
// attention does for its queries, keys and values.
#pragma once

#include "daemon/compiler/ir/graph.h"

void merge_projections(struct graph *graph, const node_list *order);
