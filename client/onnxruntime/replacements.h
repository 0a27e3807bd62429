// Finds the initializers that a program replaces with SessionOptions.add_initializer. ONNX Runtime
// puts their values in place only after the provider has read the model's own, so a graph that uses
// one must stay with ONNX Runtime.
#pragma once

#include "client/onnxruntime/graph.h"

// If the graph or a subgraph uses a replaced initializer, this refuses all of the graph's nodes.
// Taking only the others would cut a model that shares all its weights into hundreds of pieces.
void refuse_if_replaced(struct scratch *scratch, const OrtSessionOptions *options,
                        struct graph *graph);
