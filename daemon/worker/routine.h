// Jobs that are one routine of BLAS.
#pragma once

#include "daemon/worker/job.h"

// May leave the job waiting for a task, since CLBlast compiles at first use.
void routine_match(struct job *job);
void routine_bind(struct job *job);
