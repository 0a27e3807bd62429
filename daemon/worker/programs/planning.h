// Plans one stage of a program. It needs no device, and may run on any thread.
#pragma once

#include "daemon/compiler/compile.h"
#include "daemon/compiler/onnx/lower.h"
#include "daemon/worker/programs/program.h"

// A plan key, packed into bytes so that keys compare quickly. It has the shape of each input in
// turn, followed by what the job's earlier stages have read back. `shape` is NULL for an input that
// is left out.
void plan_key_add_input(struct text *key, const struct shape *shape);
// For a bucket's key, whose shapes are the greatest of the bucket.
void plan_key_add_padded_input(struct text *key, const struct shape *shape, axis_set padded_axes);
struct plan_key plan_key_unpack(struct arena *arena, const struct text *key, size_t input_count);

// `slots` is the size of a batch, or 0 for a job alone. `listing` may be NULL.
// Call plan_deinit and free the stage's `call` even on failure.
bool program_plan(const struct program *program, const struct compile_options *options,
                  const struct text *key, int64_t slots, struct stage *stage, struct plan *plan,
                  const struct listing *listing, struct error *error);
