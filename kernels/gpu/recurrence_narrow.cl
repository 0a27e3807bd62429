// A recurrent layer whose units are one panel. A work-group takes one row through a round of steps,
// and keeps its state and most of the weights to itself.
#include "gpu/recurrence_products.cl"

RECURRENT_KERNEL {
    UNPACK_PARAMETERS
    local float4 state[STATE_VECTORS], partial[ITEMS];
    FIND_SEQUENCES(GROUP_ID, ROUND);
    HOLD_WEIGHTS(held);
    long length = READ(lengths, 0);
    int unit = get_local_id(0);
    float hidden = 0, cell = 0, biases[GATES], wx[GATES], next_wx[GATES];
    if (unit < SIZE) {
        hidden = HIDDEN_BEFORE(0, unit);
        if (IS_LSTM) cell = CELL_BEFORE(0, unit);
        READ_BIASES(biases, unit);
        READ_INPUTS(next_wx, TIME_OF(first_step), 0, unit);
    }
    FOR_UNROLLED (int i = 0; i < STATE_LOADS; i++)
        set_state(state, i * ITEMS + unit, i ? 0.0f : hidden);

    for (index step = first_step; step < end_step; step++) {
        // The inputs are read a step ahead, which hides their latency.
        EACH_GATE wx[gate] = next_wx[gate];
        if (unit < SIZE) READ_INPUTS(next_wx, TIME_OF(min(step + 1, steps - 1)), 0, unit);
        barrier(CLK_LOCAL_MEM_FENCE);
        partial[get_local_id(0)] = partial_sums(held, weights, weights_2, state);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (unit < SIZE) {
            if (TIME_OF(step) < length)
                hidden = finish_unit(total_sums(partial), wx, biases, hidden, &cell);
            set_state(state, unit, hidden);
            WRITE(out, TIME_OF(step) * out_1 + unit, hidden);
        }
    }
    if (IS_LSTM && unit < SIZE) WRITE(out, CELL_AT(0, unit), cell);
}
