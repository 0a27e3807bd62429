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
// With a single sum for each vector, each multiplication would wait for the one before.
#define CHAINS (ROWS == 1 ? 2 : 1)

INLINE void multiply_run(PARAMETERS, Sums *sums, global const uchar *panel, index run, int strip) {
    Words words[VECTORS][BITS];
    FOR_UNROLLED (int j = 0; j < VECTORS; j++)
        fetch_words(words[j], RUN_AT(panel, run), LINE(strip, j));
    FOR_UNROLLED (int part = 0; part < PARTS; part++) {
        struct scaling scalings[VECTORS];
        Weights tile[ROWS][VECTORS][CHAINS] = {0};
        FOR_UNROLLED (int j = 0; j < VECTORS; j++)
            fetch_scaling(ARGUMENTS, &scalings[j], panel, run, part, LINE(strip, j));
        FOR_UNROLLED (int k = part * PART; k < (part + 1) * PART; k++)
            FOR_TILE(i, j)
            tile[i][j][k % CHAINS] +=
                (ROW_AT((index)i) + (long)run * RUN)[k] * FACTOR_OF(words[j], k, &scalings[j]);
        FOR_TILE(i, j)
        sums[i][strip][j] +=
            (CHAINS == 1 ? tile[i][j][0] : tile[i][j][0] + tile[i][j][CHAINS - 1]) *
            SCALE_OF_SUM(scalings[j]);
    }
}

INLINE void multiply_band(PARAMETERS, Sums *sums, global const uchar *panel, index top, int high) {
    for (index run = 0; run < runs; run++)
#pragma nounroll
        for (int strip = 0; strip < STRIPS; strip++)
            multiply_run(ARGUMENTS, sums, panel, run, strip);
}
#else
// The runs of a strip that are decoded at a time: 16 KiB of weights.
#define DECODED_RUNS (4096 / (RUN * VECTORS * LANES))

INLINE void decode_run(PARAMETERS, Weights (*weights)[VECTORS], global const uchar *panel,
                       index run, int strip) {
#pragma nounroll
    for (int j = 0; j < VECTORS; j++) {
        Words words[BITS];
        struct scaling scaling;
        fetch_words(words, RUN_AT(panel, run), LINE(strip, j));
        FOR_UNROLLED (int k = 0; k < RUN; k++) {
            if (k % PART == 0)
                fetch_scaling(ARGUMENTS, &scaling, panel, run, k / PART, LINE(strip, j));
            weights[k][j] = weight_of(words, k, &scaling);
        }
    }
}

INLINE void multiply_band(PARAMETERS, Sums *sums, global const uchar *panel, index top, int high) {
    Weights weights[DECODED_RUNS * RUN][VECTORS];
    for (index first = 0; first < runs; first += DECODED_RUNS) {
        int count = min(runs - first, (index)DECODED_RUNS);
#pragma nounroll
        for (int strip = 0; strip < STRIPS; strip++) {
            for (int n = 0; n < count; n++)
                decode_run(ARGUMENTS, weights + n * RUN, panel, first + n, strip);
            for (int row = 0; row < high; row += ROWS) {
                global const float *lines[ROWS];
                Weights tile[ROWS][VECTORS] = {0};
                FOR_UNROLLED (int i = 0; i < ROWS; i++)
                    lines[i] = ROW_AT(top + row + i) + first * RUN;
                for (long k = 0; k < count * RUN; k++)
                    FOR_TILE(i, j) tile[i][j] += lines[i][k] * weights[k][j];
                FOR_TILE(i, j) sums[row + i][strip][j] += tile[i][j];
            }
        }
    }
}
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
