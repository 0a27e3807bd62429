// Lowers a model to primitives, for given input shapes.
//
// Control flow is unrolled, and shapes are plain numbers. When a lowering needs a number that only
// the device can know, the graph so far becomes a stage that ends in a question. Once the job has
// the answer, the model is lowered again from the start: earlier answers are filled in as they come
// up, and what earlier stages left on the device becomes further inputs.
#pragma once

#include "daemon/compiler/onnx/model.h"

enum { MAX_STAGES = 4096, MAX_ANSWER = 1 << 16 /* elements */ };

// What a stage depends on.
struct plan_key {
    const struct shape *const *inputs; // One per input of the model; NULL where it is left out.
    const char *answers;               // The elements of each earlier answer, one after the other.
    size_t answers_size;
    bool passes_kernels; // A trial goes on as if each of the client's kernels had run.
    int64_t slots;       // If not 0, the last stage is for a batch of this many jobs.
};

// A job's values are the model's inputs, followed by the results of each stage but the last.
struct stage {
    node_list results; // Distinct nodes. Those of the last stage are the model's outputs.
    bool is_last;
    size_t readback, readback_size; // The value to read back, and its bytes.
    // Or else it ends in a kernel of the client's, and its answer is a zero. `program` is the index
    // of the source, and an operand's `tensor` is one of the job's values.
    Cld__Call *call;
};

// On failure the graph has the error.
bool lower_stage(struct graph *graph, const struct model *model, const struct plan_key *given,
                 struct stage *stage);

// The rest is for call.c and dry_run.c.

struct lowering {
    struct graph *graph;
    const struct model *model;
    const struct plan_key *given;
    struct stage *stage;
    tensor *values;
    tensor kept;         // One more value that outlives the next question, or NULL.
    uint32_t *positions; // The node being lowered, by block.
    size_t answers_used, stages, job_values, operators_lowered;
};

// Fails once the model has cost too much, with `amount` counted in operators.
void lowering_count_work(struct lowering *lowering, size_t amount);
tensor lowering_value(struct lowering *lowering, uint32_t id);
tensor *lowering_block(struct lowering *lowering, const Cld__Block *block, const tensor *inputs);
const union scalar *lowering_elements(struct lowering *lowering, tensor x);

// A kernel of the client's ends the stage. Between these, the values that it needs are handed over.
void lowering_begin_kernel(struct lowering *lowering);
// The index of the job's value that holds x or, if the kernel `changes` it, a copy.
size_t lowering_hand_over(struct lowering *lowering, tensor x, bool changes);
// Returns only once the job has come this far.
void lowering_end_kernel(struct lowering *lowering, Cld__Call *call);
