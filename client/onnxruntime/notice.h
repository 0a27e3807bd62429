// Tells the user which nodes of a model stay on the CPU, and why.
//
// ONNX Runtime asks about each subgraph and then about the main graph, and may ask about all of
// them again after it has inlined functions. So the notice is kept until the session is complete.
// It goes to standard error, since many libraries silence ONNX Runtime's log.
#pragma once

#include <stdatomic.h>

#include "client/onnxruntime/graph.h"

struct notice {
    char *lines;          // For the graphs of the present round, or NULL.
    _Atomic(char *) text; // For the latest whole round, or NULL.
};

// Adds a line for each operator that has refused nodes in the graph.
void notice_add_graph(struct scratch *scratch, struct notice *notice, const struct graph *graph);
// Ends a round, after the main graph.
void notice_finish(struct scratch *scratch, struct notice *notice, const OrtGraph *source,
                   const struct graph *graph);
// Prints the notice, unless it has been printed. Any thread may call this.
void notice_print(struct notice *notice);
void notice_deinit(struct notice *notice);
