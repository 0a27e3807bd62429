// Fills in a plan: gives nodes their buffers while launches are written, and then lays out memory.
#pragma once

#include "daemon/compiler/codegen/plan.h"

// What the launches of one plan share while they are written.
struct planner {
    struct plan *plan;
    struct graph *graph;
    const struct target *target;
    int32_t *buffers;         // By node: 1 + the index of its buffer in the plan, or 0.
    int32_t header, counters; // 1 + the index of the job's header and of the counters, or 0.
    int32_t table;            // Likewise, of the constant that holds every launch's table.
    struct text table_bytes;
    bool has_copies;            // A launch is a plain copy.
    LIST(const char *) sources; // The distinct kernel sources so far.
    struct plan_loop **loops;   // By the node of a loop's trip. NULL if there is no loop.
};

void planner_init(struct planner *planner, struct plan *plan, struct graph *graph,
                  const node_list *results, const struct target *target);
// The index of the buffer that holds a stored node. The first call for a node adds that buffer.
int32_t planner_buffer(struct planner *planner, const struct node *node);
// Call this once all launches are written. It gives computed constants their keys, and scratch
// buffers their offsets.
void planner_finish(struct planner *planner);
