// A model: a client's graph of operators, with everything checked that does not depend on shapes.
#pragma once

#include "daemon/base/error.h"
#include "daemon/compiler/onnx/operator_table.h"

enum { MAX_VALUES = 1 << 21, MAX_PORTS = 4096 };

// Memory that came with a graph, and holds the bytes of its large constants.
struct blob {
    const char *bytes;
    size_t size;
};

struct model_value {
    const Cld__Constant *constant; // NULL unless the value is a constant.
    const void *bytes;             // A constant's elements.
    size_t size;                   // Of `bytes`.
    struct digest digest;          // Of a constant's elements. Zero until model_hash.
    uint32_t block;                // The block that defines the value.
    uint32_t last_use; // The last node of that block to read it; the node count for an output.
    bool defined;
    bool needs_gradient; // A Gradient operator differentiates with respect to it.
};

struct model {
    const Cld__Graph *graph;
    struct model_value *values;
    const struct operator_info ***operators; // By block and node.
    const char ***labels; // Likewise, what messages call each: MatMul "fc1", or MatMul #7.
    Cld__Port **outputs;  // With the types and shapes that model_infer_shapes found.
    size_t weight_bytes;  // Of all constants.
    size_t node_count;    // Of all blocks.
    bool has_gradients;
    struct arena arena;
};

// Borrows `graph` and the blobs' bytes for the model's life. Call model_deinit even on failure.
bool model_init(struct model *model, const Cld__Graph *graph, const struct blob *blobs,
                size_t blob_count, struct error *error);
// Computes each constant's digest, which planning needs, and adds them all to `digest`.
void model_hash(struct model *model, struct digest *digest);
void model_deinit(struct model *model);

// Adds a constant of the model to a graph.
tensor constant_tensor(struct graph *graph, const struct model_value *value);

// The index of `word` among `words`, which are separated by spaces, or -1.
int word_index(const char *words, const char *word);
