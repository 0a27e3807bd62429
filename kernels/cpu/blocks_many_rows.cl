// For blocks_cpu.cl: a band of many rows, which share one panel's weights, decoded into the
// first-level cache.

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

INLINE void multiply_band(PARAMETERS, BandSums *sums, global const uchar *panel, int panels,
                          index top, int high) {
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
                for (long k = 0; k < count * RUN; k += 4)
                    FOR_UNROLLED (int n = 0; n < 4; n++)
                        FOR_TILE (i, j) tile[i][j] += lines[i][k + n] * weights[k + n][j];
                FOR_TILE (i, j) sums[0][row + i][strip][j] += tile[i][j];
            }
        }
    }
}
