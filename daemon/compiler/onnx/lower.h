// Lowers a model to primitives, for given input shapes.
//
// Shapes are plain numbers, and a branch is chosen on the host. When a lowering needs a number that
// only the device can know, the graph so far becomes a stage that ends in a readback: the job runs
// the stage and reads the number back to the host. The model is then lowered again, from the
// start or from a checkpoint (checkpoints.h). Earlier readbacks are filled in as they come up, and
// the results that earlier stages left on the device become further inputs.
//
// A loop can repeat stages. The end of each trip takes the job's values and its plan key back to
// where the loop began, and only then adds the new state. So the next trip finds the same plans.
#pragma once

#include "daemon/base/text.h"
#include "daemon/compiler/ir/loop.h"
#include "daemon/compiler/onnx/lowering_state.h"

enum { MAX_STAGES = 4096, MAX_READBACK = 1 << 16 /* elements */ };

// How a stage begins a loop or ends one of its trips. Its last results are then a piece of each of
// the loop's stacks, followed by the loop's state.
struct stage_loop {
    size_t first_value; // The number of the job's value that holds the first stack.
    size_t stack_count, state_count;
    // The pieces are appended to the stacks, and the state replaces all values behind the stacks.
    bool ends_trip;
    size_t stale_key_bytes; // What the trip has added to the plan key.
    // The types and shapes of the state, as the plan key gets them. They lie in the graph's arena,
    // until the worker moves them to the plan's.
    const char *shapes;
    size_t shapes_size;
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
    struct stage_loop loop; // All 0 for any other stage.
    axis_set *padded_axes;  // By result, if the plan is for a bucket. In the graph's arena.
};

// Makes a key, which ends in its `readbacks`, that of the stage after `stage`. `readback` has the
// bytes that the stage has read back.
void plan_key_advance(struct text *key, const struct stage *stage, const void *readback);

// Lowers the first stage whose readback the key lacks, or else the last stage. On failure the error
// is in the graph.
bool lower_stage(struct graph *graph, const struct model *model, const struct plan_key *key,
                 struct stage *stage);

// The rest is for the files of this folder.

// Counts `amount` operators as lowered, and fails once unrolling has made too many.
void lowering_count_work(struct lowering *lowering, size_t amount);
// The tensor for a value of the model. A constant gets its node at its first use.
tensor lowering_value(struct lowering *lowering, uint32_t id);
// Lowers a block's operators in order, and returns its outputs.
tensor *lowering_block(struct lowering *lowering, const Cld__Block *block, const tensor *inputs);
// The elements of x on the host. If they need a readback that the key lacks, the stage ends here
// and the function does not return.
const union scalar *lowering_elements(struct lowering *lowering, tensor x);

// Calls `build` with a new loop inside the present one. Gives up at any error, and at any end of a
// stage that would have to be part of the loop. The nodes made until then are left unread.
void lowering_try_loop(struct lowering *lowering,
                       void (*build)(void *context, const struct loop *loop), void *context);

// A loop that repeats stages. The first tensor of its state is an i64 scalar, which is read back.
struct staged_loop {
    node_list stacks, state;
    size_t first_value, key_bytes; // Where the loop begins among the job's values, and in the key.
};

// Ends the stage at the loop's beginning. If the key goes on, replaces the state by that of the
// key's trip, and returns the number that was read back.
int64_t lowering_enter_loop(struct lowering *lowering, struct staged_loop *loop);
// Ends the stage with a row for each stack, and the next trip's state.
_Noreturn void lowering_end_trip(struct lowering *lowering, const struct staged_loop *loop,
                                 const tensor *rows, const node_list *state);

// A client's kernel ends the stage, in three steps: begin, add each operand, and end.
void lowering_begin_kernel(struct lowering *lowering);
// Returns the number of the job's value that holds x or, if the kernel `changes` x, a copy.
size_t lowering_add_kernel_operand(struct lowering *lowering, tensor x, bool changes);
// Returns only if the key says that the job has run the kernel already.
void lowering_end_kernel(struct lowering *lowering, Cld__Call *call);
