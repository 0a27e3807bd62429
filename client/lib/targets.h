// Outputs that go to the caller's ordinary memory. The daemon sends them as it sends any output for
// the host, and the library copies them when it sees the job end.
#pragma once

#include "client/lib/job.h"

// `name` is NULL for the one output of a copy. Is called without the lock.
bool targets_add(cld_job *job, const char *name, const cld_data *data);
// Copies the job's results to their targets, or fails the job and copies none.
void targets_fill(cld_job *job);
