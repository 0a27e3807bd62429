// Aborts the jobs that are not done by the time that their clients set.
#pragma once

#include "daemon/worker/jobs/job.h"

// Both do nothing for a job without a deadline.
void deadline_start(struct job *job);
void deadline_stop(struct job *job);
// Returns when to call again, or 0.
uint64_t deadlines_expire(struct jobs *jobs, uint64_t now);
