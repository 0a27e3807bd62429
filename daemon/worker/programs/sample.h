// A small graph of the worker's own, which a task runs on synthetic inputs to time or test kernels.
#pragma once

#include "daemon/worker/execution/executable.h"

// Adds inputs and formulas to the graph, and lists the nodes that are its results.
typedef void sample_formula(struct graph *graph, const void *context, node_list *results);

struct sample {
    struct side_stream *side_stream;
    struct constants *constants;
    struct executable *executable;
    struct place *inputs, *results;
    struct bindings bindings;
    size_t input_count, result_count;
};

// Only plans the graph that `formula` makes. Call plan_deinit even if it fails.
bool sample_plan(struct plan *plan, sample_formula *formula, const void *context,
                 const struct compile_options *options, struct error *error);

// Builds the graph that `formula` makes. Its inputs hold the same numbers in every sample. Call
// sample_deinit even if the error is set.
void sample_init(struct sample *sample, struct side_stream *side_stream, sample_formula *formula,
                 const void *context, const struct compile_options *options, struct error *error);
void sample_deinit(struct sample *sample);

void sample_set_input(struct sample *sample, size_t index, const void *bytes, size_t size,
                      struct error *error);
// Runs the sample once, and returns the seconds that its kernels took. NAN if jobs ran beside them.
double sample_run(struct sample *sample, struct error *error);
// The bytes of a result of the latest run, which the caller frees.
void *sample_result(struct sample *sample, size_t index, struct error *error);
