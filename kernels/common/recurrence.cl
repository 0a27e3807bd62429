// What the kernels of recurrent layers share. daemon/compiler/ir/recurrence.h has the operands.
//
// A work-group takes `band` rows of one direction through `span` steps in each round. The next
// round finds their state in the result. GATES tells the kind of layer.
#define IS_GRU (GATES == 3)
#define IS_LSTM (GATES == 4)

#if LANES > 1
#define Units VECTOR(float)
#define SIGMOID(x) (1.0f / (vector_exp(-(x)) + 1.0f))
#define TANH vector_tanh
#else
#define Units float
#define SIGMOID(x) (1.0f / (exp(-(x)) + 1.0f))
#define TANH tanh
#endif

// Moves each pointer to the work-group's direction and first row, and sets the round's steps.
#define FIND_SEQUENCES(group, round)                                                               \
    index bands = CEIL_DIV(rows, band), first_row = (index)(group) % bands * band;                 \
    index direction = (index)(group) / bands % directions;                                         \
    index slot = (index)(group) / bands / directions, out_1 = directions * rows * size;            \
    x += slot * x_0 + direction * x_2 + first_row * x_3;                                           \
    weights += slot * weights_0 + direction * weights_1;                                           \
    bias += slot * bias_0 + direction * bias_1;                                                    \
    first_hidden +=                                                                                \
        slot * first_hidden_0 + direction * first_hidden_1 + first_row * first_hidden_2;           \
    first_cell += slot * first_cell_0 + direction * first_cell_1 + first_row * first_cell_2;       \
    lengths += slot * lengths_0 + first_row * lengths_1;                                           \
    out += slot * (steps + IS_LSTM) * out_1 + (direction * rows + first_row) * size;               \
    index first_step = (round)*span, end_step = min(first_step + span, steps)

#define TIME_OF(step) (direction || reversed ? steps - 1 - (step) : (step))

#define FIRST_HIDDEN(row, unit) READ(first_hidden, (row)*first_hidden_2 + (unit)*first_hidden_3)
#define FIRST_CELL(row, unit) READ(first_cell, (row)*first_cell_2 + (unit)*first_cell_3)
#define CELL_AT(row, unit) (steps * out_1 + (row)*size + (unit))

// The state of a unit as the round begins.
#define HIDDEN_BEFORE(row, unit)                                                                   \
    (first_step ? READ(out, TIME_OF(first_step - 1) * out_1 + (row)*size + (unit))                 \
                : FIRST_HIDDEN(row, unit))
#define CELL_BEFORE(row, unit) (first_step ? READ(out, CELL_AT(row, unit)) : FIRST_CELL(row, unit))

// The next hidden state, from what the input (wx) and the hidden state (rh) give to each gate.
INLINE Units next_hidden(const Units *wx, const Units *rh, Units hidden, Units *cell) {
#if IS_LSTM
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    *cell = SIGMOID(wx[FORGET] + rh[FORGET]) * *cell +
            SIGMOID(wx[INPUT] + rh[INPUT]) * TANH(wx[CANDIDATE] + rh[CANDIDATE]);
    return SIGMOID(wx[OUTPUT] + rh[OUTPUT]) * TANH(*cell);
#elif IS_GRU
    enum { UPDATE, RESET, CANDIDATE };
    Units update = SIGMOID(wx[UPDATE] + rh[UPDATE]), reset = SIGMOID(wx[RESET] + rh[RESET]);
    return (1.0f - update) * TANH(wx[CANDIDATE] + reset * rh[CANDIDATE]) + update * hidden;
#else
    return TANH(wx[0] + rh[0]);
#endif
}
