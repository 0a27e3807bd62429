// Brings an operand's elements to the device as one dense piece, and takes them back. Each call may
// add to the job's commands, and sets the job's error on failure.
#pragma once

#include "daemon/worker/jobs/job.h"

// The place where the operand's own elements lie on the device. The place's `memory` is NULL if the
// elements are on the host, or are not dense.
struct place operand_home(struct job *job, const struct operand *operand);
// On a GPU that shares the host's memory: the operand's own elements, if they are in pinned shared
// memory and are whole cache lines. Otherwise the place's `memory` is NULL. The caller still adds
// the upload or the download, which memory_pin explains.
struct place operand_pinned_place(const struct job *job, const struct operand *operand);
// Notes that the job writes to the operand's home.
void operand_will_change(struct job *job, const struct operand *operand);
// A dense copy that is the job's own. An operand without data gives zeros.
struct place operand_fetch(struct job *job, const struct operand *operand);
// Copies dense elements to where the operand belongs, after the job's kernels.
void operand_store(struct job *job, const struct operand *operand, struct place from);
