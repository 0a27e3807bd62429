// One use of an operator in a graph, as the operator's lowering receives it. operator.h has the
// functions that read its inputs and attributes.
#pragma once

#include "cld.pb-c.h"
#include "daemon/compiler/ir/builder.h"

enum { MAX_REPEATS = 1 << 16 }; // The most copies that unrolling makes of anything.

struct operator_call {
    struct graph *graph;
    struct lowering *lowering;
    const Cld__Node *node;
    int opset;
    int variant; // From the operator's row, for lowerings that serve several operators.
    size_t input_count, output_count;
    tensor *inputs;  // NULL where omitted.
    tensor *outputs; // Set with set_output.
};

// Each fails the graph with a message, and does not return.
#define refuse(call, ...) graph_fail((call)->graph, CLD_INVALID, __VA_ARGS__)
#define unsupported(call, ...) graph_fail((call)->graph, CLD_UNSUPPORTED, __VA_ARGS__)

static inline bool wants_output(struct operator_call *call, size_t index) {
    return index < call->output_count && call->node->outputs[index];
}

// Does nothing if the node does not name this output.
static inline void set_output(struct operator_call *call, size_t index, tensor x) {
    if (wants_output(call, index)) call->outputs[index] = x;
}
