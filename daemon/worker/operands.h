// A job's data: which operand belongs to which port, and its way to and from the device.
// Each call sets the job's error if it fails.
#pragma once

#include "daemon/worker/job.h"

// operands.c

// At submission: takes references to all that the job names, and its places in line.
void operands_hold(struct job *job);
// Once it has its turns: checks the operands against the ports, and makes the first stage's key.
void operands_match(struct job *job);
// Checks that an output can take a result, and makes its type and shape the result's.
bool output_accept(struct job *job, struct operand *output, cld_type type,
                   const struct shape *shape, size_t size);
void outputs_describe(struct job *job, Cld__Completion *completion);

// transfer.c

// Finds room for the stage's data, and enqueues the writing of the inputs.
void stage_bind(struct job *job);
// Enqueues the reading of what the host needs from the stage.
void stage_collect(struct job *job);
// Enqueues a whole Copy.
void operands_copy(struct job *job);
