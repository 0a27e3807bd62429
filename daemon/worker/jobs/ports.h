// Matches a job's operands, by name, to the ports of its program's graph. Each call sets the job's
// error on failure.
#pragma once

#include "daemon/worker/jobs/job.h"

// For the first `count` given operands. Sets the job's program, inputs and first plan key.
void ports_match_inputs(struct job *job, size_t count, enum operand_use use);
// For the given operands from `first` on. Sets the job's outputs.
void ports_match_outputs(struct job *job, size_t first);
