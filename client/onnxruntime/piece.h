// A fused node of ONNX Runtime, as a program of the daemon.
#pragma once

#include "client/onnxruntime/notice.h"
#include "client/onnxruntime/settings.h"

// What the pieces of a session share.
struct session {
    struct daemon daemon;
    struct notice notice;
    char *input_names; // Of the model, as an argz vector.
    size_t input_names_size;
};

struct piece {
    OrtNodeComputeInfo calls; // First, so that ONNX Runtime's pointer is the piece's.
    struct session *session;
    cld_program *program; // NULL if the piece has no outputs.
    size_t input_count;
    struct default_input *defaults; // One for each input.
};

// Loads the nodes of `graph`, whose inputs and outputs are those of `fused`.
OrtStatus *piece_new(struct session *session, const OrtGraph *graph, const OrtNode *fused,
                     struct piece **piece);
void piece_free(struct piece *piece);
