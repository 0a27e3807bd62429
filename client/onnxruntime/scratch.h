// What one call from ONNX Runtime owns while it reads a graph.
//
// Reading takes many calls that can fail in principle. The first failure jumps back to
// scratch_attempt, so nothing between needs a check, and nothing between may own memory or an
// object that the scratch does not know of.
#pragma once

#include <setjmp.h>

#include "client/onnxruntime/runtime.h"

struct scratch {
    struct cleanup *cleanups; // The newest first.
    OrtStatus *failure;
    jmp_buf escape;
};

// Runs `work`, frees all that it left in the scratch, and returns its failure or NULL.
OrtStatus *scratch_attempt(void (*work)(struct scratch *scratch, void *context), void *context);
_Noreturn void scratch_fail(struct scratch *scratch, OrtStatus *taken);

// Fails unless a call of ONNX Runtime has succeeded.
static inline void must(struct scratch *scratch, OrtStatus *taken) {
    if (taken) scratch_fail(scratch, taken);
}

// Returns `memory`, and fails if it is NULL.
void *must_have(struct scratch *scratch, void *memory);
// Has `release(object)` called at the end of the attempt. Returns `object`, and fails if it is
// NULL.
void *scratch_own(struct scratch *scratch, void *object, void (*release)(void *object));
// Zeroed memory.
#define SCRATCH_NEW(scratch, type, count)                                                          \
    ((type *)scratch_own(scratch, calloc((count) + 1, sizeof(type)), free))
const char *scratch_format(struct scratch *scratch, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
