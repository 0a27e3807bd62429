// The data of a job that is one call: of a client's kernel, or of a routine of BLAS.
#pragma once

#include "daemon/worker/job.h"

#define ARGUMENT(kind) CLD__ARGUMENT__KIND__KIND_##kind

static inline bool argument_changes(const Cld__Argument *argument) {
    return argument->kind == ARGUMENT(WRITE) || argument->kind == ARGUMENT(RETURN);
}

static inline bool argument_is_memory(const Cld__Argument *argument) {
    return argument->kind == ARGUMENT(READ) || argument_changes(argument);
}

// Makes the arguments the job's inputs, and those that change also its outputs. Each of the job's
// given operands has its name by now.
bool arguments_match(struct job *job, Cld__Argument *const *arguments);

// What decides whether an argument needs a copy.
enum {
    ARGUMENTS_START_AT_ZERO = 1, // A kernel takes no offset into a buffer, but for the parcel.
    ARGUMENTS_STAY_APART = 2,    // A routine must not read what it writes.
};

// A place for each argument that is memory.
struct place *arguments_bind(struct job *job, Cld__Argument *const *arguments, unsigned rules);
