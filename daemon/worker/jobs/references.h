// Takes references to what a job's order names, so that the client may release its handles while
// the job waits. A tensor is claimed too, which gives the job its place in the tensor's queue. Each
// call sets the job's error on failure.
#pragma once

#include "daemon/worker/jobs/job.h"

void job_hold_program(struct job *job, uint32_t handle);

// Makes room for this many given operands, which job_hold_operands then adds in turn.
void job_expect_operands(struct job *job, size_t count);
// An entry of `wires` may be NULL.
void job_hold_operands(struct job *job, Cld__Operand *const *wires, size_t count,
                       enum operand_use use);
// For a kind whose outputs may go to the host.
void job_hold_spill(struct job *job);

// Whether any of the job's tensors is mapped.
bool job_has_mapped_tensor(const struct job *job);
