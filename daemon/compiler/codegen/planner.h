// Fills in a plan: gives nodes their buffers while launches are written, and then lays out memory.
#pragma once

#include "daemon/compiler/codegen/plan.h"

// The source of a kernel, and all that it was assembled from.
struct kernel_text {
    const char *source, *file;
    const char *parts[4]; // A writer's macros, buffers, numbers and body.
    size_t lengths[4];
    uint64_t flags;
};

// What the launches of one plan share while they are written.
struct planner {
    struct plan *plan;
    struct graph *graph;
    const struct target *target;
    const struct compile_options *options;
    int32_t *buffers;         // By node: 1 + the index of its buffer in the plan, or 0.
    int32_t header, counters; // 1 + the index of the job's header and of the counters, or 0.
    int32_t table;            // Likewise, of the constant that holds every launch's table.
    struct text table_bytes;
    struct text spare_texts[5];     // Empty, with the memory that the last writer's texts had.
    bool has_copies;                // A launch is a plain copy.
    LIST(struct kernel_text) texts; // The distinct kernels so far.
    struct plan_loop **loops;       // By the node of a loop's trip. NULL if there is no loop.
};

void planner_init(struct planner *planner, struct plan *plan, struct graph *graph,
                  const node_list *results, const struct compile_options *options);
// The index of the buffer that holds a stored node. The first call for a node adds that buffer.
int32_t planner_buffer(struct planner *planner, const struct node *node);
// Call this once all launches are written. It gives computed constants their keys, and scratch
// buffers their offsets.
void planner_finish(struct planner *planner);
