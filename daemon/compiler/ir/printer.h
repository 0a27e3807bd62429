// The IR as text, for `cldctl explain`.
#pragma once

#include "daemon/base/text.h"
#include "daemon/compiler/ir/group.h"

// One line per node: %7 f32[8,10] = add %5 %6   # Add "bias"
void print_nodes(struct text *text, const node_list *nodes);

// For each group, the node that it stores, its domain, and a line per term:
//
//   Group 0: %7 f32[8,10] = add %5 %6   # Add "bias"
//       over 8 outer, 10 outer: store t0 from 0 by 10 1
//       t0 = add t1 t2   # %7
//       t1 = load from 0 by 10 1   # %5
void print_groups(struct text *text, const group_list *groups);
