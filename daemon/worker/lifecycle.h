// Moves jobs through their states (jobs/state.h), from submission to completion. The scheduler
// takes over while a job is READY or RUNNING.
#pragma once

#include "daemon/worker/process.h"

// Takes the order, which was `size` bytes on the wire.
void job_submit(struct jobs *jobs, struct worker_client *client, Cld__Order *taken, size_t size);
// For a job that is HELD.
void job_resume(struct job *job);
// Moves every woken job as far as it can go. Nothing else ends a job.
void jobs_advance(struct jobs *jobs, struct scheduler *scheduler);
