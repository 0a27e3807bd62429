// A small graph of the worker's own, run by a task on made-up inputs, to time or check
// kernels.
#pragma once

#include "daemon/worker/executable.h"

enum { MAX_SAMPLE_VALUES = 4 };

struct sample {
    struct worker *worker;
    struct constants *constants;
    struct executable *executable;
    struct place inputs[MAX_SAMPLE_VALUES], result, scratch;
};

// Builds what `formula` makes of its inputs, which hold the same numbers in every sample. Call
// sample_deinit even if the error is set.
void sample_init(struct sample *sample, struct worker *worker,
                 struct node *(*formula)(struct graph *graph, const void *context),
                 const void *context, const struct compile_options *options, struct error *error);
void sample_deinit(struct sample *sample);

// Runs it once, and returns the seconds that its kernels took. NAN if jobs ran beside them.
double sample_run(struct sample *sample, struct error *error);
// The result of the latest run, which the caller frees.
void *sample_result(struct sample *sample, struct error *error);
