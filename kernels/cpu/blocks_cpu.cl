// A product by quantised weights on a CPU. A work-item takes a band of rows of a against its share
// of b's panels, which is at most MOST_PANELS. ROWS rows by a strip of VECTORS vectors of sums stay
// in registers.
#include "common/blocks.cl"

#define VECTORS (ROWS == 1 && LANES == 8 ? 4 : 2)
#define STRIPS (PANEL / LANES / VECTORS)
#define LINE(strip, j) (((strip)*VECTORS + (j)) * LANES)
#define FOR_TILE(i, j)                                                                             \
    FOR_UNROLLED (int i = 0; i < ROWS; i++)                                                        \
        FOR_UNROLLED (int j = 0; j < VECTORS; j++)

typedef Weights Sums[STRIPS][VECTORS]; // Of one row and one panel.
typedef Sums BandSums[TALLEST_BAND];

// Rows past the end repeat the last one, and their sums are dropped.
#define ROW_AT(row) (a + min(row, rows - 1) * a_3)

#if TALLEST_BAND == ROWS
#include "cpu/blocks_few_rows.cl"
#else
#include "cpu/blocks_many_rows.cl"
#endif

INLINE void finish_row(PARAMETERS, const Weights *sums, index row, index left) {
    int wide = min(columns - left, (index)PANEL);
#if COMPUTES_VECTORS
#pragma nounroll
    for (int j = 0; j < wide; j += LANES)
        compute(ARGUMENTS, 0, row, left + j, min(wide - j, LANES), sums[j / LANES]);
#else
    for (int j = 0; j < wide; j++) compute(ARGUMENTS, 0, row, left + j, 1, ((float *)sums)[j]);
#endif
}

KERNEL {
    UNPACK_PARAMETERS
    index top = GLOBAL_ID / shares * band;
    long panels = CEIL_DIV(columns, PANEL), share = GLOBAL_ID % shares;
    index first = share * panels / shares;
    int count = MOST_PANELS == 1 ? 1 : (share + 1) * panels / shares - first;
    int high = min(rows - top, band);
    BandSums sums[MOST_PANELS];
    for (int i = 0; i < count * band * STRIPS * VECTORS; i++) ((Weights *)sums)[i] = 0;
    multiply_band(ARGUMENTS, sums, b + first * panel_bytes, count, top, high);
#pragma nounroll
    for (int n = 0; n < count; n++)
#pragma nounroll
        for (int i = 0; i < high; i++)
            finish_row(ARGUMENTS, (Weights *)sums[n][i], top + i, (first + n) * PANEL);
}
