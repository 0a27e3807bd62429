// Feeds ready jobs to the device.
//
// Kernels cannot be interrupted, so only two short slices are on the device at a time: one running
// and one behind it. The next comes from the highest priority and, within it, from the client that
// has waited longest. A waiter thread learns when each is done, because OpenCL's callbacks are slow
// and do not fire on failure. Waking it and being woken by it take longer than a small job does, so
// the main thread itself waits for a job that is alone and was quick the last time.
#pragma once

#include "daemon/worker/state.h"

struct job;

struct scheduler *scheduler_new(struct worker *worker);
// No slice may be left.
void scheduler_free(struct scheduler *scheduler);

void scheduler_add(struct scheduler *scheduler, struct job *job);
// Does nothing if the job is not waiting for a slice.
void scheduler_withdraw(struct scheduler *scheduler, struct job *job);
// Hands finished slices back to their jobs.
void scheduler_collect(struct scheduler *scheduler);
// Starts one slice, if there is room and work.
bool scheduler_feed(struct scheduler *scheduler);
