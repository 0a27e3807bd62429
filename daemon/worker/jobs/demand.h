// Adds up the device memory that a job's stage will take, before any of it is allocated.
#pragma once

#include "daemon/worker/jobs/job.h"

// In bytes. It starts as {0}.
struct demand {
    size_t charged; // To the account.
    size_t kept;    // The part of `charged` that later stages hold on to.
    size_t blocks;  // Taken from the pool: for `charged`, and for resident tensors' new blocks.
    bool lasts;     // A resident tensor gets a new block, which it keeps after the job has ended.
};

struct demand job_demand(const struct job *job);

// The rest is for the kinds of job.

// A block from the pool that the account pays for.
void demand_block(const struct job *job, struct demand *demand, size_t size);
// Memory that the driver or CLBlast allocates by itself.
void demand_hidden(struct demand *demand, size_t size);
// The blocks of the tensors among the inputs that have none yet.
void demand_input_tensors(const struct job *job, struct demand *demand);
// A dense copy of each input that is not a whole resident tensor.
void demand_input_copies(const struct job *job, struct demand *demand);
// The blocks of the tensors that the outputs are views of.
void demand_output_tensors(const struct job *job, struct demand *demand);
// Where a result of `size` bytes is computed.
void demand_result(const struct job *job, struct demand *demand, const struct operand *output,
                   size_t size);
