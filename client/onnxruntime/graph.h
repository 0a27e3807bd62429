// A graph of ONNX Runtime, with its names resolved. It borrows from the OrtGraph, and lives in the
// scratch.
#pragma once

#include "cld.h"
#include "client/onnxruntime/scratch.h"

struct value {
    const char *name;
    const OrtValueInfo *info;
    const struct graph *graph; // The graph that defines it. The outermost has all foreign values.
    struct node *producer;     // NULL for an input, an initializer or a foreign value.
    bool is_constant, is_output;
    bool is_captured; // It comes from a graph around the outermost.

    cld_type type; // 0 unless it is a tensor of a type that cld knows.
    cld_shape shape;
    const char **dim_names;
    // NULL if it can be an input or output of a program. Otherwise what it is, as "a sequence".
    const char *obstacle;

    // For emit.c: its number in the cld_graph of that serial number, and the last to use it.
    cld_value id;
    size_t emitted_in, used_in;
};

struct values {
    struct value **items; // NULL where an input or output is omitted.
    size_t count;
};

struct node {
    const OrtNode *source;
    const char *op, *domain, *name;
    const char *provider; // The execution provider that has taken the node already, or "".
    int opset;
    struct values inputs, outputs;
    struct values
        needs; // Its inputs that are given, and then the values that its subgraphs capture.
    size_t given_count; // The inputs among `needs`.
    struct graph *subgraphs;
    size_t subgraph_count;

    // For support.c and partition.c.
    struct node *cluster; // Leads to the node that stands for its cluster. NULL in that node.
    const char *refusal;  // Why it stays on the CPU, or NULL.
    size_t piece;
};

struct nodes {
    struct node **items; // In an order in which they can run.
    size_t count;
};

struct graph {
    struct graph *outer;
    const char *attribute; // The name of a subgraph's attribute.
    struct nodes nodes;
    struct values inputs, outputs;
    void *names;           // A tree of tsearch, of the values that the graph defines.
    size_t emitted_graphs; // The last serial number that emit.c has used.
};

struct graph *graph_read(struct scratch *scratch, const OrtGraph *source);
// Whether `graph` is a subgraph, as far as ONNX Runtime 1.23 shows, which names no parent node.
bool graph_is_nested(struct scratch *scratch, const OrtGraph *source, const struct graph *graph);
// The values of `graph` that a node which is not in it, such as a fused node, takes and gives.
void graph_read_ports(struct scratch *scratch, struct graph *graph, const OrtNode *node,
                      struct values *inputs, struct values *outputs);
// The subgraphs of a node, each read as an outermost graph.
struct graph *graph_read_subgraphs(struct scratch *scratch, const OrtNode *node, size_t *count);

// Smaller tensors may be lists of axes or sizes, which decide shapes.
static inline bool is_large(const struct value *value) {
    return cld_shape_count(value->shape) > 128;
}

static inline bool is_weight(const struct value *value) {
    return value->is_constant && is_large(value);
}

#define EACH(item, list)                                                                           \
    for (typeof(*(list).items) *item##_at = (list).items, item;                                    \
         item##_at < (list).items + (list).count && ((item = *item##_at), true); item##_at++)
