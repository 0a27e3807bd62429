// The operands of a job that is one call: of a client's kernel, or of a routine of BLAS. Each
// argument of the call is one of the job's given operands.
#pragma once

#include "daemon/worker/jobs/demand.h"

#define ARGUMENT(kind) CLD__ARGUMENT__KIND__KIND_##kind

static inline bool argument_changes(const Cld__Argument *argument) {
    return argument->kind == ARGUMENT(WRITE) || argument->kind == ARGUMENT(RETURN);
}

static inline bool argument_is_memory(const Cld__Argument *argument) {
    return argument->kind == ARGUMENT(READ) || argument_changes(argument);
}

void arguments_hold(struct job *job, Cld__Argument *const *arguments, size_t count);
// Makes the arguments the job's inputs, and those that change also its outputs. The given operands
// must have their names.
bool arguments_check(struct job *job, Cld__Argument *const *arguments);
void arguments_demand(const struct job *job, Cld__Argument *const *arguments,
                      struct demand *demand);

// What decides whether an argument needs a copy.
enum {
    ARGUMENTS_START_AT_ZERO = 1, // A kernel takes no offset into a buffer, other than `packed`.
    ARGUMENTS_STAY_APART = 2,    // A routine must not read what it writes.
};

struct bound_arguments {
    struct place *places;  // By argument. Only the arguments that are memory have one.
    struct memory *packed; // Holds the small arguments side by side, or is NULL.
};

struct bound_arguments arguments_bind(struct job *job, Cld__Argument *const *arguments,
                                      unsigned rules);
