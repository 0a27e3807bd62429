// Replays nodes of ONNX Runtime as calls of libcld. What cld cannot express fails the cld_graph.
#pragma once

#include "client/onnxruntime/graph.h"

struct emitter {
    struct scratch *scratch;
    struct graph *graph; // The outermost graph.
    cld_graph *target;   // The caller's.
    size_t serial, stand_in_count;
};

struct emitter emitter_new(struct scratch *scratch, struct graph *graph, cld_graph *target);

// Without `with_shape`, the input takes any shape.
void emit_input(struct emitter *emitter, struct value *value, bool with_shape);
// An input in the place of a weight. Its name is numbered, since subgraphs may use the same names.
void emit_stand_in(struct emitter *emitter, struct value *weight);
// An input that a job may leave out.
void emit_optional_input(struct emitter *emitter, struct value *value, const OrtValue *fallback);
// A constant is added at its first use. Any other value that the node needs must be emitted first.
void emit_node(struct emitter *emitter, const struct node *node);
void emit_output(struct emitter *emitter, struct value *value);

static inline bool is_emitted(const struct emitter *emitter, const struct value *value) {
    return value->emitted_in == emitter->serial;
}

// Frees a cld_graph, for scratch_own.
void free_target(void *target);
