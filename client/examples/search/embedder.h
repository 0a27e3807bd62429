// Turns passages into vectors of length 1, whose dot products say how alike their meanings are.
// This is the part of the example that talks to cld.
#pragma once

#include "cld.h"
#include "corpus.h"

struct embedder {
    cld_client *client;
    cld_program *program;
};

// Connects, and loads a BERT-like ONNX model with pooling added behind it.
struct embedder embedder_open(const char *model_path);
void embedder_close(struct embedder *embedder);

// How many of the passages, longest first, make one batch.
size_t embedder_batch_size(const struct passage *passages, size_t count);

// The job's one output has a row for each passage. The first passage must be the longest.
cld_job *embedder_run(struct embedder *embedder, const struct passage *passages, size_t count);
