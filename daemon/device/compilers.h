// Helper processes that compile for a worker, each one program at a time.
//
// PoCL compiles under a lock that every launch needs, and its LLVM keeps memory for good. In a
// helper it stalls nothing, a crash fails one build, and the memory goes back when the helper ends.
// Helpers start when they are needed. The caller bounds how many are at work.
#pragma once

#include "daemon/base/text.h"
#include "daemon/device/device.h"

// A helper's arguments are this flag, and the indexes of its platform and device.
#define COMPILER_FLAG "--internal-compiler"
// Its descriptors: a socket that takes CompileOrder and gives CompileResult, and its own folder.
enum { COMPILER_LINK = 3, COMPILER_FOLDER };

struct compilers;

struct compilers *compilers_new(const struct worker_settings *settings, const char *scratch);
// None may be at work.
void compilers_free(struct compilers *compilers);

// The program's binary. It is empty after a failure.
struct text compilers_build(struct compilers *compilers, const char *source, const char *options,
                            struct error *error);
// Ends the helpers that have been idle for long.
void compilers_retire(struct compilers *compilers);
