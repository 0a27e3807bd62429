// A job that copies to or from a tensor, or fills one.
#pragma once

#include "daemon/worker/jobs/job.h"

// Gives a held copy its source, which came from another device. Takes the order, and borrows `fd`.
void copy_job_supply(struct job *job, Cld__Order *taken, int fd);
