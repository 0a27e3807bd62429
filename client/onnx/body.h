// A graph or a function, made ready to be emitted: the names that it defines are indexed, its
// subgraphs are unpacked, and its nodes are ordered, which files do not always do.
#pragma once

#include "client/onnx/reader.h"

struct step {
    const Onnx__Node *node;
    struct body **subgraphs; // One for each attribute; NULL for an attribute that is no graph.
};

// What a name stands for: an input, an initializer, both of these, or the output of a node.
struct definition {
    const char *name;
    bool input;
    const Onnx__Tensor *dense;
    const Onnx__SparseTensor *sparse;
    const struct step *producer;
    cld_value constant; // The initializer's value in the graph, made at its first use.
};

struct body {
    Onnx__Graph *graph; // NULL for a function.
    bool owns_graph;
    struct step *steps; // In the file's order.
    const struct step **order;
    size_t step_count;
    struct definition *definitions; // Sorted by name.
    size_t definition_count;
    const char **captures; // The names that the body takes from the graphs around it.
    size_t capture_count;
};

struct body *body_of_graph(struct reader *reader, Onnx__Graph *graph);
struct body *body_of_function(struct reader *reader, const Onnx__Function *function);
void body_free(struct body *body);
// NULL unless the body itself defines the name.
struct definition *body_find(const struct body *body, const char *name);
