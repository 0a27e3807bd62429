// The values of a job that runs a graph: its inputs, and then what its earlier stages left on the
// device. compiler/onnx/lower.h numbers them.
//
// The end of a loop's trip frees the trip's values, so a job's memory does not grow with its trips.
// Only the loop's stacks do. A stack moves to a block twice as large whenever it is full.
#pragma once

#include "daemon/compiler/onnx/lower.h"
#include "daemon/worker/jobs/demand.h"

// The list starts as {0}.
struct job_values {
    struct arena arena;
    struct place *places; // They move when a value is added.
    struct value_memory {
        struct block *block;   // NULL if the value has none of its own.
        size_t size, capacity; // Bytes. The job is charged for the capacity.
    } * memory;
    size_t count, room;
    size_t outgrown; // The capacity of the blocks that stacks have left in the present stage.
};

void job_values_deinit(struct job_values *values);
void job_values_add_input(struct job_values *values, struct place place);

// These three are for each stage but the last, in this order.

void job_values_demand(const struct job_values *values, const struct job *job,
                       struct demand *demand);
// Adds the stage's results as values.
void job_values_add_results(struct job_values *values, struct job *job);
// Once the stage has run. Returns the charged bytes that it frees.
size_t job_values_end_stage(struct job_values *values, const struct stage *stage);
