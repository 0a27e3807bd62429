// A recurrent layer on any GPU. A work-group takes one row, and keeps its state in local memory. A
// work-item computes all gates of its units, so a step needs only one barrier.
#include "common/recurrence.cl"

#define EACH_UNIT for (index unit = get_local_id(0); unit < size; unit += get_local_size(0))
#define EACH_GATE FOR_UNROLLED (int gate = 0; gate < GATES; gate++)

kernel void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    // The hidden state has a half that a step reads, and a half that it writes.
    local float hidden[2][MAX_SIZE], cells[MAX_SIZE];
    FIND_SEQUENCES(GROUP_ID);
    long length = READ(lengths, 0);
    EACH_UNIT {
        hidden[first_step % 2][unit] = HIDDEN_BEFORE(0, unit);
        cells[unit] = IS_LSTM ? CELL_BEFORE(0, unit) : 0.0f;
    }

    for (index step = first_step; step < end_step; step++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        index time = TIME_OF(step);
        local const float *before = hidden[step % 2];
        EACH_UNIT {
            float after = before[unit], cell = cells[unit], wx[GATES], rh[GATES];
            if (time < length) {
                EACH_GATE {
                    wx[gate] = READ(x, time * x_1 + (gate * size + unit) * x_4);
                    rh[gate] = READ(bias, (gate * size + unit) * bias_2);
                }
#pragma unroll 8
                for (index k = 0; k < size; k++)
                    EACH_GATE rh[gate] +=
                        before[k] *
                        READ(weights, gate * weights_2 + k * weights_3 + unit * weights_4);
                after = next_hidden(wx, rh, after, &cell);
            }
            hidden[1 - step % 2][unit] = after;
            cells[unit] = cell;
            WRITE(out, time * out_1 + unit, after);
            if (IS_LSTM && step == end_step - 1) WRITE(out, CELL_AT(0, unit), cell);
        }
    }
}
