// The RECURRENCE primitive: all steps of a recurrent layer, in both its directions, as one kernel.
//
// On a CPU, and for a narrow layer on a GPU, a work-group keeps a sequence's state to itself. A GPU
// shares a wider layer's units among work-groups, which pass the state on through the result.
#pragma once

#include "daemon/compiler/ir/builder.h"

enum { MAX_RECURRENT_SIZE = 1024 }; // Of the state. The kernels have room for this.

// The formula of one step, with ONNX's order of the gates and its default activations.
enum recurrent_cell {
    CELL_RNN,
    CELL_GRU, // The reset gate applies after the product: ONNX's linear_before_reset.
    CELL_LSTM,
};

// What decides the paths that a layer takes through its kernel.
struct recurrence_form {
    enum recurrent_cell cell;
    int size;
    bool reversed;
};

// The operands, in order. Each has a further first axis, for the slots of a batch of jobs.
enum {
    RECURRENCE_INPUTS,  // [steps, directions, batch, gates * size]: each step's input, projected.
    RECURRENCE_WEIGHTS, // [directions, gates, size, size]: a matrix to the right of the state.
    RECURRENCE_BIAS,    // [directions, gates * size]: added to that product.
    RECURRENCE_HIDDEN,  // [directions, batch, size]: the first hidden state.
    RECURRENCE_CELL,    // [directions, batch, size]: the first cell state, which only an LSTM has.
    RECURRENCE_LENGTHS, // [batch], i64. A step at or past its sequence's length changes no state.
    RECURRENCE_OPERANDS,
};

// The axes of the result.
enum { RECURRENCE_SLOT, RECURRENCE_STEP, RECURRENCE_DIRECTION, RECURRENCE_ROW, RECURRENCE_UNIT };

static inline int gates_of(enum recurrent_cell cell) {
    return cell == CELL_LSTM ? 4 : cell == CELL_GRU ? 3 : 1;
}

// Whether the primitive suits a layer. `sequences` counts each direction of each row of the batch.
bool recurrence_suits(enum recurrent_cell cell, int64_t size, int64_t sequences, bool on_gpu);

// Takes f32 operands without their first axis, and gives each step's hidden state as
// [steps, directions, batch, size]. For an LSTM, one more step holds the last cell state. A second
// direction runs backwards, and so does the first if `reversed`.
tensor recurrence(enum recurrent_cell cell, bool reversed,
                  const tensor operands[RECURRENCE_OPERANDS]);

// Computes a RECURRENCE whose operands are known, in f64. It has one slot, and no panels.
void recur_on_host(const struct node *node, union scalar *states);
