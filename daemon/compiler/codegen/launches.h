// The launches of groups that hold no matrix product. Each function adds one or more to the plan.
#pragma once

#include "daemon/compiler/codegen/writer.h"

// The most elements that one work-item reduces. A whole work-group shares a longer reduction.
enum { LONGEST_COLUMN = 4096 };

// For a group of elementwise work and reductions.
void write_fused(struct planner *planner, const struct group *group);
// For a PACK.
void write_pack(struct planner *planner, const struct group *group);
// For a SCAN, SCATTER, MERGE or SUPPRESS.
void write_line_kernel(struct planner *planner, const struct group *group);
// For a group that has absorbed a scatter, before its expression is written.
void write_scatter_epilogue(struct writer *writer);

enum { LONGEST_RADIX_RUN = 1 << 14 }; // It sizes arrays on the stack of cpu/radix_sort.cl.
