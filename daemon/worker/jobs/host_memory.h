// Admits the host memory that a job takes (memory/pressure.h). A refusal sets the job's error.
#pragma once

#include "daemon/worker/jobs/job.h"

// For the job's order, of `size` bytes, while the job waits.
void job_admit_order(struct job *job, size_t size);
// For the pages that shared memory will take when the job touches these operands.
bool job_admit_shared_pages(struct job *job, const struct operand *operands, size_t count);
// For a new memfd that takes the job's outputs.
bool job_admit_overflow(struct job *job, size_t size);
// Notes the bytes of the blocks that the job's stage is about to fill, and 0 once it has.
void job_set_untouched_buffers(struct job *job, size_t size);
void job_refund_host_memory(struct job *job);
