// The worker's copy of the interpreter's kernel. It is built once, in the background, tested, and
// then kept loaded, so that a job can count on it.
#pragma once

#include "daemon/compiler/codegen/target.h"
#include "daemon/worker/core/tasks.h"
#include "daemon/worker/programs/self_test.h"

struct general_kernel {
    struct worker *worker;
    struct self_test *self_test;
    struct target target;
    struct task task;
    bool is_begun;
    _Atomic bool has_failed;
    struct kernel *_Atomic kernel; // NULL until it has passed its test.
};

// Starts building the kernel, unless that has been done.
void general_kernel_prepare(struct general_kernel *general, const struct target *target);
// For tasks, after general_kernel_prepare: returns once the kernel is ready, or has failed.
void general_kernel_await(struct general_kernel *general);
// Its task must have finished.
void general_kernel_deinit(struct general_kernel *general);

// Lets the interpreter stand in for kernels that are not compiled, if it is ready itself.
void general_kernel_offer(struct general_kernel *general, struct compile_options *options);
// The same, for a plan of a program that has given no result yet. The plan may also wait
// for the interpreter, if that spares more compiling than it takes.
void general_kernel_offer_first(struct general_kernel *general, struct compile_options *options);
