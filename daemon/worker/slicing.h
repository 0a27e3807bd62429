// Cuts a job's work into slices. A step that is long by itself is cut too: a transfer by bytes, a
// launch by work-groups, and a routine by rows. A client's own kernel is never cut.
#pragma once

#include "daemon/worker/job.h"

// How long the job's stage, or its copy, is likely to take.
double job_seconds(const struct job *job);
// Enqueues about `seconds` of an admitted job's work in its lane, and tells in `*guess` what that
// was guessed to take before any measurement. False once the job has no more for now.
bool job_feed(struct job *job, double seconds, double *guess);
// Whether what has been enqueued for it is likely to take only a moment more.
bool job_ends_soon(const struct job *job);
