// A job's one answer to its client.
#pragma once

#include "daemon/worker/jobs/job.h"

// Counts the job as done. Unless its client has gone, sends the completion and frees the handle.
void job_complete(struct job *job);
