// Refuses a client the host memory that the worker cannot spare, after giving up what it keeps only
// for speed. Admission does the same for the device's memory.
#pragma once

#include "daemon/worker/job.h"

struct holder holder_of(const struct client *client, bool is_job);

// For what a client asks the worker to keep. `kinds` are those of headroom.h.
bool pressure_admit(struct client *client, unsigned kinds, size_t size, const char *what,
                    struct error *error);
// For the descriptors of a program's constants. Adds their sizes to `bytes`.
bool pressure_admit_blobs(struct client *client, const struct frame *frame, size_t *bytes,
                          struct error *error);

// These set the job's error. The first is for its order, of `size` bytes, while it waits.
void pressure_admit_job(struct job *job, size_t size);
// For the pages that shared memory will take when the job touches these operands.
bool pressure_admit_operands(struct job *job, const struct operand *operands, size_t count);
// For a new memfd that takes its outputs.
bool pressure_admit_overflow(struct job *job, size_t size);
// The blocks that the job's stage is about to fill, in bytes, and 0 once it has.
void pressure_commit(struct job *job, size_t size);
void pressure_leave(struct job *job);

// Whether jobs can touch `size` bytes of shared memory with no closer look.
bool pressure_is_low(size_t size);
// Gives back some of the device's memory: a program's plans or, where that memory is the host's,
// the idle programs themselves. False if nothing is left to give.
bool pressure_evict(struct worker *worker);
// Plans are made without asking, so this drops old ones once the margin is reached.
void pressure_check_plans(struct worker *worker);
