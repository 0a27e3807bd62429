// Computes equal nodes once. Exporters repeat the making of an attention mask in every layer.
#pragma once

#include "daemon/compiler/ir/graph.h"

void share_equal_nodes(struct graph *graph, const node_list *order);
