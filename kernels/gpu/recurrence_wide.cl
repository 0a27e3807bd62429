// A recurrent layer whose units are several panels. A work-group takes one panel of a band of rows
// through one step, ROWS at a time. It finds the state of the step before in the result.
//
// Each step is a round, unless the layer is CHAINED. Then one launch has the work-groups of all
// steps, and each waits for its state. They wait only for lower-numbered ones, which have started,
// and they load their weights meanwhile.
#include "gpu/recurrence_products.cl"

#define PANELS CEIL_DIV(SIZE, UNITS)

#if CHAINED
#include "gpu/pending.cl"
#define MOST_POLLS (1 << 22) // Seconds, where a wait takes microseconds.
#define SHARED(at) (*(volatile global float *)(out + (at)))
#define FENCE() asm volatile("fence.acq_rel.gpu;" ::: "memory")
#else
#define MOST_POLLS 0
#define SHARED(at) out[at]
#define FENCE()
#define IS_PENDING(value) false
#define SETTLED(value) (value)
#endif

// Each work-item brings some elements of ROWS hidden states to local memory, by way of `loaded`.
#define EACH_ELEMENT                                                                               \
    FOR_UNROLLED (int i = 0; i < ROWS; i++)                                                        \
        FOR_UNROLLED (int j = 0, k = get_local_id(0); j < STATE_LOADS; j++, k += ITEMS)
#define LOAD_STATES(first)                                                                         \
    if (step) LOAD_EACH(first, SHARED(TIME_OF(step - 1) * out_1 + (first + i) * SIZE + k));        \
    else LOAD_EACH(first, FIRST_HIDDEN(first + i, k))
#define LOAD_EACH(first, element)                                                                  \
    EACH_ELEMENT loaded[i][j] = first + i < own_rows && k < SIZE ? element : 0.0f

RECURRENT_KERNEL {
    UNPACK_PARAMETERS
    local float4 states[ROWS][STATE_VECTORS], partial[ROWS][ITEMS];
    index step = CHAINED ? (index)GROUP_ID / step_groups : ROUND;
    index panel = (index)GROUP_ID % PANELS;
    FIND_SEQUENCES((index)GROUP_ID % step_groups / PANELS, step);
    weights += panel * weights_3;
    HOLD_WEIGHTS(held);

    // A band has at most PARTS rows. The work-items of each part finish one.
    index time = TIME_OF(step), own_rows = min(band, rows - first_row);
    index row = OWN_PART, unit = panel * UNITS + OWN_UNIT;
    bool finishes = row < own_rows && unit < SIZE, is_running = false;
    float hidden = 0, cell = 0, biases[GATES], wx[GATES], loaded[ROWS][STATE_LOADS];
    float4 sums = 0;
    if (finishes) {
        is_running = time < READ(lengths, row * lengths_1);
        READ_BIASES(biases, unit);
        READ_INPUTS(wx, time, row, unit);
    }
    LOAD_STATES(0);

    for (index first = 0; first < own_rows; first += ROWS) {
        for (int polls = 0; step && polls < MOST_POLLS; polls++) {
            bool waits = false;
            EACH_ELEMENT waits |= IS_PENDING(loaded[i][j]);
            if (!waits) break;
            LOAD_STATES(first);
        }
        EACH_ELEMENT set_state(states[i], k, loaded[i][j]);
        barrier(CLK_LOCAL_MEM_FENCE);
        LOAD_STATES(first + ROWS);
        bool has_own_row = finishes && row >= first && row < first + ROWS;
        if (has_own_row) {
            hidden = *element_of(states[row - first], unit);
            if (IS_LSTM) cell = step ? SHARED(CELL_AT(row, unit)) : FIRST_CELL(row, unit);
        }
        for (int i = 0; i < min(own_rows - first, (index)ROWS); i++)
            partial[i][get_local_id(0)] = partial_sums(held, weights, weights_2, states[i]);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (has_own_row) sums = total_sums(partial[row - first]);
    }

    if (!finishes) return;
    if (is_running) hidden = finish_unit(sums, wx, biases, hidden, &cell);
    if (IS_LSTM) {
        // Whoever sees the hidden state finds the cell state too.
        SHARED(CELL_AT(row, unit)) = cell;
        FENCE();
    }
    SHARED(time * out_1 + row * SIZE + unit) = SETTLED(hidden);
}
