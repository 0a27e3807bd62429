// Helper processes that compile for a worker.
//
// PoCL and NVIDIA's driver compile under a lock that every launch of the process needs, and LLVM
// keeps memory for good. In a helper it stalls nothing, a crash fails one build, and the memory
// goes back when the helper ends. Helpers start when they are needed, and end when they are idle.
#pragma once

#include "daemon/base/text.h"
#include "daemon/device/device.h"

struct compilers;

// Each helper builds up to `threads` programs at once. The caller bounds how many are built in all.
struct compilers *compilers_new(const struct worker_settings *settings, const char *scratch,
                                size_t threads);
// None may be at work.
void compilers_free(struct compilers *compilers);

// The program's binary. It is empty after a failure. It is also empty, with no error set, if no
// helper can run, as when a GPU has no memory for another context: the caller then builds by
// itself.
struct text compilers_build(struct compilers *compilers, const Cld__CompileOrder *order,
                            struct error *error);
// Ends the helpers that have been idle for long.
void compilers_retire(struct compilers *compilers);
