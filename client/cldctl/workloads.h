// The work by which `cldctl doctor --full` tries a device: a sample of what networks spend their
// time on, each with a formula for its right answer.
#pragma once

#include "cld.h"

enum { MOST_OPERANDS = 3, OPERAND_RANK = 4 };

struct workload {
    const char *name;
    cld_value (*build)(cld_graph *graph, const cld_value *operands);
    // One element of the result, computed on the host.
    double (*answer)(const float *const *operands, int64_t index);
    double flops;
    int64_t shapes[MOST_OPERANDS][OPERAND_RANK]; // An operand that is not there has zeros.
};

// It ends with a workload that has no name.
extern const struct workload workloads[];
