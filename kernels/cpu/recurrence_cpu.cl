// A recurrent layer on a CPU. The weights of each gate are packed as [panel][depth][WIDTH], and a
// work-item takes all its rows past a panel while that panel is in the cache.
#include "common/recurrence.cl"

#define VECTORS 2
#define WIDTH (VECTORS * LANES)

// The products of a hidden state with one panel of each gate.
INLINE void multiply(Units products[VECTORS][GATES], const float *hidden, index size,
                     global const float *weights, index gate_stride) {
    Units sums[VECTORS][GATES];
    FOR_UNROLLED (int j = 0; j < VECTORS; j++)
        FOR_UNROLLED (int gate = 0; gate < GATES; gate++) sums[j][gate] = 0;
    for (long k = 0; k < size; k++)
        FOR_UNROLLED (int gate = 0; gate < GATES; gate++)
            FOR_UNROLLED (int j = 0; j < VECTORS; j++)
                sums[j][gate] +=
                    hidden[k] * LOAD(weights, gate * gate_stride + k * WIDTH + j * LANES, 1, LANES);
    FOR_UNROLLED (int j = 0; j < VECTORS; j++)
        FOR_UNROLLED (int gate = 0; gate < GATES; gate++) products[j][gate] = sums[j][gate];
}

KERNEL {
    UNPACK_PARAMETERS
    FIND_SEQUENCES(GLOBAL_ID, ROUND);
    int high = min(rows - first_row, band);
    // The hidden state has a half that a step reads, and a half that it writes.
    Units hidden[2][MOST_ROWS][MAX_SIZE / LANES], cell[MOST_ROWS][MAX_SIZE / LANES];
    for (int row = 0; row < high; row++)
#pragma clang loop unroll(disable) vectorize(disable)
        for (index unit = 0; unit < CEIL_DIV(size, LANES) * LANES; unit++) {
            index real = min(unit, size - 1);
            ((float *)hidden[first_step % 2][row])[unit] = HIDDEN_BEFORE(row, real);
            if (IS_LSTM) ((float *)cell[row])[unit] = CELL_BEFORE(row, real);
        }

    for (index step = first_step; step < end_step; step++)
        for (index start = 0; start < size; start += WIDTH)
            for (int row = 0; row < high; row++) {
                index time = TIME_OF(step);
                bool is_running = time < READ(lengths, row * lengths_1);
                Units *before = hidden[step % 2][row], products[VECTORS][GATES];
                if (is_running)
                    multiply(products, (float *)before, size, weights + start / WIDTH * weights_3,
                             weights_2);
#pragma nounroll
                for (index unit = start; unit < min(start + WIDTH, size); unit += LANES) {
                    int count = min(size - unit, (index)LANES);
                    Units after = before[unit / LANES], wx[GATES];
                    Units *rh = products[(unit - start) / LANES];
                    if (is_running) {
#pragma nounroll
                        for (int gate = 0; gate < GATES; gate++) {
                            index column = gate * size + unit;
                            wx[gate] = LOAD(x, time * x_1 + row * x_3 + column * x_4, x_4, count);
                            rh[gate] += LOAD(bias, column * bias_2, bias_2, count);
                        }
                        after = next_hidden(wx, rh, after, &cell[row][unit / LANES]);
                    }
                    hidden[1 - step % 2][row][unit / LANES] = after;
                    PASTE(store_, TYPE_out)
                    (out + time * out_1 + row * size + unit, 1, count, after);
                }
            }

    for (int row = 0; IS_LSTM && row < high; row++)
#pragma clang loop unroll(disable) vectorize(disable)
        for (index unit = 0; unit < size; unit++)
            WRITE(out, CELL_AT(row, unit), ((float *)cell[row])[unit]);
}
