// Lowers a model to primitives, for given input shapes.
//
// Control flow is unrolled, and shapes are plain numbers. When a lowering needs a number that only
// the device can know, the graph so far becomes a stage that ends in a question. Once the job has
// the answer, the model is lowered again from the start: earlier answers are filled in as they come
// up, and what earlier stages left on the device becomes further inputs.
#pragma once

#include "daemon/ops/model.h"

enum { MAX_STAGES = 4096, MAX_ANSWER = 1 << 16 /* elements */ };

// What a stage depends on.
struct circumstances {
    const struct shape *const *inputs; // One per input of the model; NULL where it is left out.
    const char *answers;               // The elements of each earlier answer, one after the other.
    size_t answers_size;
};

// A job's values are the model's inputs, followed by the results of each stage but the last.
struct stage {
    node_list results; // Distinct nodes. Those of the last stage are the model's outputs.
    bool is_last;
    size_t question, question_size; // The value to read back, and its bytes.
};

// On failure the graph has the error.
bool lower_stage(struct graph *graph, const struct model *model, const struct circumstances *given,
                 struct stage *stage);

// The rest is for call.c.

struct lowering {
    struct graph *graph;
    const struct model *model;
    const struct circumstances *given;
    struct stage *stage;
    tensor *values;
    tensor kept;         // One more value that outlives the next question, or NULL.
    uint32_t *positions; // The node being lowered, by block.
    size_t answers_used, stages, job_values, operators_lowered;
};

tensor lowering_value(struct lowering *lowering, uint32_t id);
tensor *lowering_block(struct lowering *lowering, const Cld__Block *block, const tensor *inputs);
const union scalar *lowering_elements(struct lowering *lowering, tensor x);
