// The parts of a worker, each of which stands only on the parts before it.
#pragma once

#include "daemon/worker/scheduling/scheduler.h"

struct worker_process {
    struct worker worker;
    struct client_list clients;
    struct memory_manager memory;
    struct side_stream side_stream;
    struct programs programs;
    struct jobs jobs;
    struct scheduler scheduler;
    uint64_t usage_due_ns; // See usage.h.
    uint64_t sampled_ns;   // When progress.h last looked at the waits, or 0 while it does not.
};
