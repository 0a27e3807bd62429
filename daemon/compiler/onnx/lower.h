// Lowers a model to primitives, for given input shapes.
//
// Control flow is unrolled, and shapes are plain numbers. When a lowering needs a number that only
// the device can know, the graph so far becomes a stage that ends in a readback: the job runs the
// stage and reads the number back to the host. The model is then lowered again from the start.
// Earlier readbacks are filled in as they come up, and the results that earlier stages left on the
// device become further inputs.
#pragma once

#include "daemon/compiler/onnx/model.h"

enum { MAX_STAGES = 4096, MAX_READBACK = 1 << 16 /* elements */ };

// Everything but the model that a stage depends on. Equal keys give equal stages.
struct plan_key {
    const struct shape *const *inputs; // One per input of the model; NULL where it is left out.
    const char *readbacks; // The elements of each earlier readback, one after the other.
    size_t readbacks_size;
    bool skips_kernels; // For inferring shapes: a client's kernel does not end the lowering.
    int64_t slots;      // If not 0, the last stage is for a batch of this many jobs.
};

// A part of the model that runs without a readback. A job's values are numbered in this order: the
// model's inputs, and then the results of each stage but the last.
struct stage {
    node_list results; // Distinct nodes. The last stage's results are the model's outputs.
    bool is_last;
    size_t readback, readback_size; // The number of the value to read back, and its bytes.
    // Set if the stage ends in a client's kernel instead; its readback is then one zero byte. The
    // call's `program` is the index of the source, and an operand's `tensor` numbers a job's value.
    Cld__Call *call;
};

// Lowers the first stage whose readback the key lacks, or else the last stage. On failure the error
// is in the graph.
bool lower_stage(struct graph *graph, const struct model *model, const struct plan_key *key,
                 struct stage *stage);

// The rest is for the files of this folder.

// One walk over a model's operators.
struct lowering {
    struct graph *graph;
    const struct model *model;
    const struct plan_key *key;
    struct stage *stage;
    tensor *values;      // By the model's value id.
    tensor kept;         // One more value to keep on the device across a readback, or NULL.
    uint32_t *positions; // The node being lowered, by block.
    size_t readbacks_used, stages, job_values, operators_lowered;
};

// Counts `amount` operators as lowered, and fails once unrolling has made too many.
void lowering_count_work(struct lowering *lowering, size_t amount);
// The tensor for a value of the model. A constant gets its node at its first use.
tensor lowering_value(struct lowering *lowering, uint32_t id);
// Lowers a block's operators in order, and returns its outputs.
tensor *lowering_block(struct lowering *lowering, const Cld__Block *block, const tensor *inputs);
// The elements of x on the host. If they need a readback that the key lacks, the stage ends here
// and the function does not return.
const union scalar *lowering_elements(struct lowering *lowering, tensor x);

// A client's kernel ends the stage, in three steps: begin, add each operand, and end.
void lowering_begin_kernel(struct lowering *lowering);
// Returns the number of the job's value that holds x or, if the kernel `changes` x, a copy.
size_t lowering_add_kernel_operand(struct lowering *lowering, tensor x, bool changes);
// Returns only if the key says that the job has run the kernel already.
void lowering_end_kernel(struct lowering *lowering, Cld__Call *call);
