// A client's graph of operators, checked in all that does not depend on shapes.
#pragma once

#include "daemon/base/error.h"
#include "daemon/compiler/onnx/operator.h"

enum { MAX_VALUES = 1 << 21, MAX_PORTS = 4096 };

struct blob {
    const char *bytes;
    size_t size;
};

struct model_value {
    const Cld__Constant *constant;
    const void *bytes;    // These two are a constant's.
    struct digest digest; // Zero until model_hash.
    uint32_t block;       // Where it is defined.
    uint32_t last_use; // The last node of that block that needs it; the node count for an output.
    bool defined;
    bool watched; // A gradient is taken with respect to it.
};

struct model {
    const Cld__Graph *graph;
    struct model_value *values;
    const struct operator_info ***operators; // By block and node.
    Cld__Port **outputs; // With the types and shapes that model_infer_shapes found.
    size_t weight_bytes; // Of all constants.
    bool has_gradients;
    struct arena arena;
};

// Borrows `graph` and the blobs' bytes for the model's life. Call model_deinit even on failure.
bool model_init(struct model *model, const Cld__Graph *graph, const struct blob *blobs,
                size_t blob_count, struct error *error);
// Hashes each constant, which planning needs, and adds them all to `digest`.
void model_hash(struct model *model, struct digest *digest);
void model_deinit(struct model *model);

// MatMul "fc1", or MatMul #7 for the unnamed node 7 of its block.
const char *node_label(struct arena *arena, const Cld__Node *node, size_t position);
// Where `word` stands among `words`, which are separated by spaces; else -1.
int word_index(const char *words, const char *word);
