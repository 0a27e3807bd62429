#pragma once

#include "daemon/base/text.h"
#include "daemon/compiler/ir/graph.h"

// One line per node: %7 f32[8,10] = add %5 %6   # Add "bias"
void graph_print(struct text *text, const node_list *nodes);
