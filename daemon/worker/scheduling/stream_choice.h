// Chooses the stream for a job's next slice: beside the work on the device, behind it, or none yet.
#pragma once

#include "daemon/worker/execution/streams.h"
#include "daemon/worker/scheduling/run_queue.h"

enum { NO_STREAM = -1 };

// `job` is READY or RUNNING, or is the first member of a batch that has commands left. With
// NO_STREAM, `*retry_ns` may be set to when the answer changes by itself.
int choose_stream(struct streams *streams, const struct run_queues *queues, const struct job *job,
                  uint64_t *retry_ns);
