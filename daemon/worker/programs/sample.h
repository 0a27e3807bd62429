// A small graph of the worker's own, which a task runs on synthetic inputs to time or test kernels.
#pragma once

#include "daemon/worker/execution/executable.h"

enum { MAX_SAMPLE_VALUES = 4 };

struct sample {
    struct side_stream *side_stream;
    struct constants *constants;
    struct executable *executable;
    struct place inputs[MAX_SAMPLE_VALUES], result, scratch;
};

// Builds the graph that `formula` makes. Its inputs hold the same numbers in every sample. Call
// sample_deinit even if the error is set.
void sample_init(struct sample *sample, struct side_stream *side_stream,
                 struct node *(*formula)(struct graph *graph, const void *context),
                 const void *context, const struct compile_options *options, struct error *error);
void sample_deinit(struct sample *sample);

// Runs the sample once, and returns the seconds that its kernels took. NAN if jobs ran beside them.
double sample_run(struct sample *sample, struct error *error);
// The result of the latest run, which the caller frees.
void *sample_result(struct sample *sample, struct error *error);
