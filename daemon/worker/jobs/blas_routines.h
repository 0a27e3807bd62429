// The routines of BLAS that a job can call: the operands that each takes, and its blocks.
#pragma once

#include "daemon/compiler/codegen/target.h"
#include "daemon/worker/jobs/arguments.h"

// Checks the job's request and its operands, and fills in all of `call` but its blocking and its
// operands' places. Sets the job's error on failure.
bool blas_check(struct job *job, struct blas *call);

static inline bool blas_has_work(const struct blas *call) {
    return call->rows && call->columns && call->depth;
}

// CLBlast's calls cannot be cut, so a routine that has work goes in blocks of about a slice each.
void blas_choose_blocks(struct blas *call, const struct target *target);
// A block's sizes, as CLBlast pads them.
struct blocking blas_padded_block(const struct blas *call);
