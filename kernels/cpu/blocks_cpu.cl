// A product by quantised weights on a CPU. A work-item takes a band of rows of a against one panel
// of b. ROWS rows by a strip of VECTORS vectors of sums stay in registers.
#include "common/blocks.cl"

#define VECTORS 2
#define STRIPS (PANEL / LANES / VECTORS)
#define LINE(strip, j) (((strip)*VECTORS + (j)) * LANES)
#define FOR_TILE(i, j)                                                                             \
    FOR_UNROLLED (int i = 0; i < ROWS; i++)                                                        \
        FOR_UNROLLED (int j = 0; j < VECTORS; j++)

typedef Weights Sums[STRIPS][VECTORS]; // Of one row.

// Rows past the end repeat the last one, and their sums are dropped.
#define ROW_AT(row) (a + min(row, rows - 1) * a_3)

#if TALLEST_BAND == ROWS
#include "cpu/blocks_few_rows.cl"
#else
#include "cpu/blocks_many_rows.cl"
#endif

KERNEL {
    UNPACK_PARAMETERS
    index panels = CEIL_DIV(columns, PANEL), item = GLOBAL_ID;
    index top = item / panels * band, left = item % panels * PANEL;
    int high = min(rows - top, band), wide = min(columns - left, (index)PANEL);
    Sums sums[TALLEST_BAND];
    for (int i = 0; i < band * STRIPS * VECTORS; i++) ((Weights *)sums)[i] = 0;
    multiply_band(ARGUMENTS, sums, b + item % panels * panel_bytes, top, high);
#pragma nounroll
    for (int i = 0; i < high; i++) {
#if COMPUTES_VECTORS
#pragma nounroll
        for (int j = 0; j < wide; j += LANES)
            compute(ARGUMENTS, 0, top + i, left + j, min(wide - j, LANES),
                    ((Weights *)sums[i])[j / LANES]);
#else
        for (int j = 0; j < wide; j++)
            compute(ARGUMENTS, 0, top + i, left + j, 1, ((float *)sums[i])[j]);
#endif
    }
}
