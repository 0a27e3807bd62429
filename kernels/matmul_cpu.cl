// A product on a CPU. A work-item takes a band of rows of a against one panel of b, ROWS at a time,
// and keeps that tile of sums in vector registers. b is packed as [panel][depth][WIDTH].
#include "batches.cl"

#define WIDTH (VECTORS * LANES)

kernel void run(PARAMETERS) {
    LOCATE_BUFFERS
    index bands = CEIL_DIV(rows, band), panels = CEIL_DIV(columns, WIDTH), item = get_global_id(0);
    index first = item % bands * band, panel = item / bands % panels, batch = item / bands / panels;
    a += MATRIX(a, batch);
    b += MATRIX(b, batch) + panel * depth * WIDTH;

    for (index row = first; row < min(first + band, rows); row += ROWS) {
        // Rows past the end repeat the last one, and are dropped below.
        long lines[ROWS];
        VECTOR(Sum) sums[ROWS][VECTORS];
        UNROLL for (int i = 0; i < ROWS; i++) {
            lines[i] = min(row + i, rows - 1) * a_3;
            UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] = 0;
        }
        for (long k = 0; k < depth; k++) {
            VECTOR(Sum) right[VECTORS];
            UNROLL for (int j = 0; j < VECTORS; j++) right[j] = LOAD(b, k * WIDTH + j * LANES, 1, LANES);
            UNROLL for (int i = 0; i < ROWS; i++) {
                Sum left = READ(a, lines[i] + k * a_4);
                UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] += left * right[j];
            }
        }

        // A copy that may live in memory, so that the epilogue need not be unrolled.
        VECTOR(Sum) tile[ROWS][VECTORS];
        UNROLL for (int i = 0; i < ROWS; i++)
            UNROLL for (int j = 0; j < VECTORS; j++) tile[i][j] = sums[i][j];
        index start = panel * WIDTH;
        int height = min(rows - row, (index)ROWS), width = min(columns - start, (index)WIDTH);
        _Pragma("nounroll") for (int i = 0; i < height; i++) {
#if COMPUTES_VECTORS
            _Pragma("nounroll") for (int j = 0; j < width; j += LANES)
                compute(ARGUMENTS, batch, row + i, start + j, min(width - j, LANES), tile[i][j / LANES]);
#else
            for (int j = 0; j < width; j++)
                compute(ARGUMENTS, batch, row + i, start + j, 1, ((Sum *)tile[i])[j]);
#endif
        }
    }
}
