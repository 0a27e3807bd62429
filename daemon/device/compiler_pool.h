// A worker's pool of compiler processes.
//
// PoCL and NVIDIA's driver compile under a lock that every launch of the process needs, and LLVM
// keeps memory for good. In a process of its own a build stalls nothing, a crash fails one build,
// and the memory goes back when the process ends. Compilers start when they are needed, and end
// when they are idle.
#pragma once

#include "daemon/base/text.h"
#include "daemon/device/device.h"

struct compiler_pool;

// Each compiler builds up to `threads` programs at once. The caller bounds the builds of all
// together. With `spreads`, a build gets a compiler to itself all the same, unless urgent jobs run.
struct compiler_pool *compiler_pool_new(const struct worker_settings *settings, const char *scratch,
                                        size_t threads, bool spreads);
// A compiler's start and end can stall the worker. So for a while after an urgent job, builds share
// the compilers that are there, and an idle compiler ends only if that stalls no job.
void compiler_pool_note_urgent_job(struct compiler_pool *pool);
// No build may be under way.
void compiler_pool_free(struct compiler_pool *pool);
// For a process that is about to exit: ends all compilers. Builds under way never return.
void compiler_pool_abandon(struct compiler_pool *pool);

// Builds a program, and returns its binary, which is empty after a failure. The binary is also
// empty, with no error set, if no compiler can run, as when a GPU has no memory for another
// context: the caller then builds by itself.
struct text compiler_pool_build(struct compiler_pool *pool, const Cld__CompileOrder *order,
                                struct error *error);
// Ends the compilers that have been idle for long.
void compiler_pool_end_idle(struct compiler_pool *pool, bool would_stall_jobs);
