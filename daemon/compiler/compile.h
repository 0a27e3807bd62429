// The way through the compiler, from a lowered graph to a plan:
//
//   primitives -passes-> groups -templates, codegen-> kernels, launches and a layout of memory
#pragma once

#include "daemon/compiler/codegen/plan.h"
#include "daemon/compiler/passes/pipeline.h"

// Plans the computing of `results`, and changes the graph on the way. `listing` may be NULL. On
// failure the graph has the error. Call plan_deinit either way.
bool plan_init(struct plan *plan, struct graph *graph, const node_list *results,
               const struct compile_options *options, const struct listing *listing);
