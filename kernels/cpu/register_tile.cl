// A tile of ROWS x WIDTH sums, which a CPU keeps in vector registers. Its right operand is a panel,
// packed as [depth][WIDTH].
#define WIDTH (VECTORS * LANES)
#define Sums VECTOR(Sum)

#define EACH_ROW FOR_UNROLLED (int i = 0; i < ROWS; i++)
#define EACH_VECTOR FOR_UNROLLED (int j = 0; j < VECTORS; j++)
#define FOR_ROLLED _Pragma("nounroll") for

#ifndef MULTIPLY_ADD
#define MULTIPLY_ADD(sums, first, second) sums += first * second
#endif

// One step of the depth, for the first `height` rows. `first` is an expression of the row i, and
// `second` of the vector j.
#define ADD_OUTER_PRODUCT(sums, height, first, second)                                             \
    do {                                                                                           \
        Sums seconds[VECTORS];                                                                     \
        EACH_VECTOR seconds[j] = second;                                                           \
        FOR_UNROLLED (int i = 0; i < height; i++) {                                                \
            Sum factor = first;                                                                    \
            EACH_VECTOR MULTIPLY_ADD(sums[i][j], factor, seconds[j]);                              \
        }                                                                                          \
    } while (0)

// Runs the epilogue on the sums of one row of a panel, which lie in memory so that the epilogue
// need not be unrolled. Whole vectors get a copy of their own, which counts no lanes.
INLINE void finish_row(PARAMETERS, index batch, index row, index start, const Sums *sums) {
    int wide = PAIRS_VECTORS ? WIDTH : min(columns - start, (index)WIDTH), j = 0;
#if COMPUTES_VECTORS
    FOR_ROLLED (; j + LANES <= wide; j += LANES)
        compute(ARGUMENTS, batch, row, start + j, LANES, *sums++);
    if (j < wide) compute(ARGUMENTS, batch, row, start + j, wide - j, *sums);
#else
    FOR_ROLLED (; j < wide; j++) compute(ARGUMENTS, batch, row, start + j, 1, ((Sum *)sums)[j]);
#endif
}
