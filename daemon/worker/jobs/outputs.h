// Where a job's results go: into tensors, into the client's shared memory, or into the completion.
// Each call sets the job's error on failure.
#pragma once

#include "daemon/worker/jobs/job.h"

// Checks that an output can take a result, and gives the output the result's type and shape.
bool output_accept(struct job *job, struct operand *output, cld_type type,
                   const struct shape *shape, size_t size);
bool output_overwrites_input(const struct job *job, const struct operand *output);
// The input that the plan's result `index` updates, if the output goes to the same tensor and no
// other input lies there. Otherwise NULL.
const struct operand *output_updates_in_place(const struct job *job, size_t index);

// Finds room on the host for the outputs that the client gave no place.
void outputs_place_on_host(struct job *job);
// Where on the device a plan or a copy is to write an output. Later commands take the output from
// there to where it belongs. The place has `room` bytes, of which the output is the first.
struct place output_place_on_device(struct job *job, struct operand *output, size_t room);

// Gives the results' blocks to their tensors. Call it only once all commands are enqueued, or a job
// that is cancelled would leave a tensor with a block that is half written.
void outputs_commit(struct job *job);
// Whether the commit must also wait until the plan's checks of indices have passed. Otherwise one
// bad label would spoil the weights that a step of training replaces.
bool outputs_await_checks(const struct job *job);
