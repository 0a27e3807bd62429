// A job that runs a program's graph. The graph runs in stages if its course depends on data, or if
// it calls a client's own kernel. This header has what a batch needs of its members.
#pragma once

#include "daemon/worker/jobs/job.h"

// Checks the outputs against the results of the job's last plan, and finds room on the host for the
// outputs that the client gave no place. Only the first call does anything.
void run_job_place_outputs(struct job *job);
