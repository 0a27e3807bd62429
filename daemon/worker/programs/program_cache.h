// Finds programs by their digests, keeps idle ones warm, and evicts when memory is short.
#pragma once

#include "daemon/worker/programs/program.h"

void programs_init(struct programs *programs, struct memory_manager *memory,
                   struct side_stream *side_stream);
// No program may be in use.
void programs_deinit(struct programs *programs);

// A new reference, or NULL.
struct program *program_cache_find(struct programs *programs, const struct digest *digest);
// Takes a checked program. Returns a reference to it, or to the equal program that was first.
struct program *program_cache_add(struct program *taken);
// Notes that a job uses the program.
void program_cache_touch(struct program *program);

// Frees the idle programs that are too old or too many. Returns when to call again, or 0.
uint64_t program_cache_expire(struct programs *programs, uint64_t now);
// Gives back some of the device's memory: the unused plans of one program or, where the device's
// memory is the host's, the idle programs themselves. False if nothing is left to give.
bool program_cache_evict(struct programs *programs);
// Plans take host memory without asking, so this evicts old ones once the margin is reached.
void program_cache_bound_plans(struct programs *programs);
