// Feeds ready work to the device.
//
// Kernels cannot be interrupted, so only short slices are on the device at any time. fairness.h
// says which run queue is next. Its first job may take others with it as a batch, and a small job
// may run in a stream beside others. Waking a stream's thread and being woken by it take longer
// than a small job does, so the main thread itself waits for a job that is alone and quick.
#pragma once

#include "daemon/worker/execution/streams.h"
#include "daemon/worker/scheduling/grants.h"
#include "daemon/worker/scheduling/tensor_locks.h"

struct scheduler {
    struct worker *worker;
    struct run_queues queues;
    struct admission admission;
    struct tensor_locks locks;
    struct grants grants;
    struct streams *streams;
};

void scheduler_init(struct scheduler *scheduler, struct jobs *jobs, struct programs *programs,
                    struct client_list *clients);
// No slice may be left.
void scheduler_deinit(struct scheduler *scheduler);

// Serves one job, batch or task, if there is room and work. Otherwise returns false, and
// `*retry_ns` is when to call again, or 0.
bool scheduler_feed(struct scheduler *scheduler, uint64_t *retry_ns);
// Hands finished slices back to their jobs, and queues the tasks that ask for the device.
void scheduler_collect(struct scheduler *scheduler);
// Gives the worker up if the device hangs. Returns when to call again, or 0.
uint64_t scheduler_watch(struct scheduler *scheduler, uint64_t now);
