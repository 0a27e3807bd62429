// A job without work. The server holds it until its client opens the gate, so other jobs can be
// made to wait for something that happens on the host.
#include "daemon/worker/jobs/job.h"

static void hold(struct job *job) { (void)job; }

const struct job_kind gate_job_kind = {.size = sizeof(struct job), .hold = hold};
