// One launch of a client's own kernel: as a job (call_job.c), or at the end of a stage of a graph.
// Each call sets the job's error on failure.
#pragma once

#include "daemon/worker/jobs/arguments.h"

struct kernel_call {
    struct operation operation;
    struct job *job;
    const Cld__Call *wire;
    const Cld__Kernel *signature;
    struct kernel *kernel;
    struct grid grid;
    struct operand *operands; // By argument.
    struct bound_arguments arguments;
};

// Finds the kernel in that source of the job's program, and adds the launch to the job's commands.
bool kernel_call_init(struct kernel_call *call, struct job *job, const Cld__Call *wire,
                      size_t source);
// Checks the call's `operands` and range against the kernel's signature.
bool kernel_call_check(struct kernel_call *call);
bool kernel_call_takes_image(const struct kernel_call *call, size_t index);

// Makes, checks and binds the call that ends a stage. Its tensors are indices into `values`.
void kernel_call_bind_in_graph(struct job *job, const Cld__Call *wire, const struct place *values);
