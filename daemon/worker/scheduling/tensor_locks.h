// The order of jobs on a tensor.
//
// Each tensor has a queue of claims, and one account's jobs always keep their order in it. On a
// published tensor, a job cannot wait without bound for the jobs of another account:
//
// - Readers do not wait for readers.
// - A writer leaves the readers ahead of it a snapshot: they keep the tensor's block, and the
//   writer gets a new block. So they still see what they would have seen in their turn.
// - Any other job that has yet to start is overtaken: at once if it is stalled by something in its
//   own client's hands, and otherwise after a timeout.
// - Any other job that has started is waited for, and in the end aborted.
//
// A job takes all its locks at once, and its claims then move to the head of their queues. So all
// queues agree on one order, and no two jobs can wait for each other.
#pragma once

#include "daemon/worker/scheduling/admission.h"

struct tensor_locks {
    struct admission *admission;
    struct job_list blocked; // The jobs that wait for another account's job.
};

void tensor_locks_init(struct tensor_locks *locks, struct admission *admission);

// Whether the job holds the locks of all its tensors now. If not, it is woken when it may. Until
// the job starts, it can lose the locks again.
bool tensor_locks_acquire(struct tensor_locks *locks, struct job *job);
// Takes the job's claims out of their queues, held or not. Only the first call does anything.
void tensor_locks_release(struct tensor_locks *locks, struct job *job);
// Wakes the jobs that have waited long enough for another account's. Returns when to call again, or
// 0.
uint64_t tensor_locks_expire(struct tensor_locks *locks, uint64_t now);
