// Feeds ready jobs to the device.
//
// Kernels cannot be interrupted, so only short slices are on the device at any time. fairness.h
// says whose is next. That job may take others with it as a batch, and a small one may run in a
// lane beside others. Waking a lane's waiter and being woken by it take longer than a small job
// does, so the main thread itself waits for a job that is alone and was quick the last time.
#pragma once

#include "daemon/worker/state.h"

struct client;

struct scheduler *scheduler_new(struct worker *worker);
// No slice may be left.
void scheduler_free(struct scheduler *scheduler);
// Before the client is freed.
void scheduler_forget(struct scheduler *scheduler, struct client *client);

// These two are for any thread.
double scheduler_slice_seconds(const struct scheduler *scheduler);
struct reservations *scheduler_reservations(const struct scheduler *scheduler);

void scheduler_add(struct scheduler *scheduler, struct job *job);
// Does nothing if the job is not waiting for a slice.
void scheduler_withdraw(struct scheduler *scheduler, struct job *job);
// Hands finished slices back to their jobs.
void scheduler_collect(struct scheduler *scheduler);
// Gives the worker up if the device hangs. Returns when to call again, or 0.
uint64_t scheduler_watch(struct scheduler *scheduler, uint64_t now);
// Serves one job or task, if there is room and work. Otherwise `*retry_ns` is when to call again,
// or 0.
bool scheduler_feed(struct scheduler *scheduler, uint64_t *retry_ns);
