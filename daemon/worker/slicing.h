// Fills slices with a job's steps (step.h). A client's own kernel is the one step that is never
// cut.
#pragma once

#include "daemon/worker/job.h"

// How long the job's stage, or its copy, is likely to take.
double job_seconds(const struct job *job);
// Enqueues about `seconds` of an admitted job's work in its lane, and writes the slice's forecast.
// False once the job has no more for now.
bool job_feed(struct job *job, double seconds, struct forecast *forecast);
// Whether what has been enqueued for it is likely to take only a moment more.
bool job_ends_soon(const struct job *job);
