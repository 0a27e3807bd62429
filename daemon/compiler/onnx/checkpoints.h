// Lets the lowering of a stage go on from where that of the stage before began, and not from the
// model's start. A model with many stages would otherwise cost the square of their number.
//
// A checkpoint is a copy of the live values between two operators of the outermost block. Just
// after a readback they are few, since the job holds all that was computed before it.
#pragma once

#include <pthread.h>

#include "daemon/compiler/onnx/lowering_state.h"

// The latest checkpoints of one model. It starts as {0}, and any threads may share it.
struct checkpoints {
    pthread_mutex_t lock;
    struct checkpoint *items[4]; // The newest first, and then NULLs.
};

void checkpoints_deinit(struct checkpoints *checkpoints);

// For a lowering that is at the first operator: moves it to the furthest checkpoint on its way.
void checkpoints_resume(struct checkpoints *checkpoints, struct lowering *lowering);
// For a lowering that is between two operators of the outermost block. It does nothing if the live
// values are too large, or of a kind that it cannot copy.
void checkpoints_save(struct checkpoints *checkpoints, const struct lowering *lowering);
