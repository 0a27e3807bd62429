// A decoder's cache grows with each token, so no two of its jobs have the same shapes. Such a job
// takes the plan of a bucket of lengths (compiler/onnx/buckets/bucket.h).
#pragma once

#include "daemon/worker/jobs/job.h"

// For a job whose inputs are matched to their ports. If it extends a cache, this gives it the key
// of a bucket, and its slack as one more input, and returns true.
bool job_enter_bucket(struct job *job);
// For a job whose plan has failed. If that plan was a bucket's, this releases it, gives the job the
// key of its own shapes, and returns true.
bool job_leave_bucket(struct job *job);

// A result of the job's last plan, less any padding.
struct result job_result(const struct job *job, size_t index);
