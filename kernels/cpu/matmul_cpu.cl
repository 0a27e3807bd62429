// A product on a CPU. A work-item takes a band of rows of a against one panel of b, ROWS at a time,
// and keeps that tile of sums in vector registers. b is packed as [panel][depth][WIDTH].
// Neighbouring work-items share their band if BAND_STAYS, and otherwise their panel.
#include "common/batches.cl"
#include "common/windows.cl"

#define WIDTH (VECTORS * LANES)

// The depth is taken a tap at a time. A plain product has one tap and no padding, so it never reads
// `padding`.
#if !WINDOWS
#define channels depth
#define padding a
#endif

// int8_cpu.cl has its own way to multiply, which takes several steps of the depth at once.
#ifndef STEP
#define STEP 1
#define LOAD_FIRST(at) PASTE(read_, TYPE_a)(at)
#define LOAD_SECONDS(at) PASTE(load_, TYPE_b)(at, 1, LANES)
#define MULTIPLY_ADD(sums, first, second) sums += first * second
#endif

KERNEL {
    UNPACK_PARAMETERS
    index bands = CEIL_DIV(rows, band), panels = CEIL_DIV(columns, WIDTH), item = GLOBAL_ID;
    index start_row = (BAND_STAYS ? item / panels % bands : item % bands) * band;
    index panel = BAND_STAYS ? item % panels : item / bands % panels, batch = item / bands / panels;
    a += MATRIX(a, batch);
    b += MATRIX(b, batch) + panel * depth * WIDTH;

    for (index row = start_row; row < min(start_row + band, rows); row += ROWS) {
        // Rows past the end repeat the last one, and are dropped below.
        struct cursor lines[ROWS], tap = {0, 0, 0, 0};
        VECTOR(Sum) sums[ROWS][VECTORS];
        FOR_UNROLLED (int i = 0; i < ROWS; i++) {
            SET_CURSOR(lines[i], LINE_AT(min(row + i, rows - 1)));
            FOR_UNROLLED (int j = 0; j < VECTORS; j++) sums[i][j] = 0;
        }
        for (index done = 0; done < depth; done += channels) {
            __typeof__(&*a) runs[ROWS];
            FOR_UNROLLED (int i = 0; i < ROWS; i++)
                runs[i] = IS_INSIDE(lines[i], tap) ? a + (lines[i].at + tap.at) : padding;
            for (long k = 0; k < channels; k += STEP) {
                VECTOR(Sum) seconds[VECTORS];
                FOR_UNROLLED (int j = 0; j < VECTORS; j++)
                    seconds[j] = LOAD_SECONDS(b + (done + k) * WIDTH + j * LANES * STEP);
                FOR_UNROLLED (int i = 0; i < ROWS; i++) {
                    Sum first = LOAD_FIRST(runs[i] + k * a_4);
                    FOR_UNROLLED (int j = 0; j < VECTORS; j++)
                        MULTIPLY_ADD(sums[i][j], first, seconds[j]);
                }
            }
            ADVANCE(tap, channels);
        }

        // A copy of the sums that may live in memory, so that the epilogue need not be unrolled.
        VECTOR(Sum) tile[ROWS][VECTORS];
        FOR_UNROLLED (int i = 0; i < ROWS; i++)
            FOR_UNROLLED (int j = 0; j < VECTORS; j++) tile[i][j] = sums[i][j];
        index start = panel * WIDTH;
        int high = min(rows - row, (index)ROWS), wide = min(columns - start, (index)WIDTH);
#pragma nounroll
        for (int i = 0; i < high; i++) {
#if COMPUTES_VECTORS
#pragma nounroll
            for (int j = 0; j < wide; j += LANES)
                compute(ARGUMENTS, batch, row + i, start + j, min(wide - j, LANES),
                        tile[i][j / LANES]);
#else
            for (int j = 0; j < wide; j++)
                compute(ARGUMENTS, batch, row + i, start + j, 1, ((Sum *)tile[i])[j]);
#endif
        }
    }
}
