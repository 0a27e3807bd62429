// A shallow or narrow product by mma.sync. Each warp works alone on 32 rows and WIDTH columns. It
// loads its fragments straight from global memory, and runs the epilogue on its own registers.
//
// The order of the columns is free, and is chosen so that a work-item ends up with four
// neighbouring sums.
#define LINES 4
#include "nvidia/register_operands.cl"

#define ITEMS 128

// Rows and columns past the end repeat the last ones, and are stored again. So the epilogue has no
// branch for its loads to wait behind.
#define ROW(i) min(first_row + 8 * (i), rows - 1)
#if COMPUTES_VECTORS
#define COLUMN(run, j) (min(first_column + 4 * (run), columns - 4) + (j))
#else
#define COLUMN(run, j) min(first_column + 4 * (run) + (j), columns - 1)
#endif

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    int line = get_local_id(0) % 32 / 4, place = get_local_id(0) % 4;
    index warp = GROUP_ID * (ITEMS / 32) + get_local_id(0) / 32, blocks = CEIL_DIV(columns, WIDTH);
    index batch = warp / blocks % batches, first_row = warp / blocks / batches * 32;
    index first_column = warp % blocks * WIDTH;
    if (first_row >= rows) return;
    first_row += line;
    if (batches > 1) a += MATRIX(a, batch), b += MATRIX(b, batch);

    struct cursor lines[4];
    index b_lines[WIDTH / 8];
    float sums[2][WIDTH / 8][4] = {0};
    FOR_UNROLLED (int i = 0; i < 4; i++) lines[i] = LINE_AT(ROW(i));
    FOR_UNROLLED (int n = 0; n < WIDTH / 8; n++)
        b_lines[n] = COLUMN(n / 2 * 4 + line / 2, n % 2 * 2 + line % 2) * b_3;

#pragma unroll 1
    for (int done = 0; done < depth; done += STEP) {
        int k = done + 8 * place;
        uint firsts[4][4], seconds[WIDTH / 8][4];
        load_lines(ARGUMENTS, firsts, lines, k);
        FOR_UNROLLED (int n = 0; n < WIDTH / 8; n++)
            load_chunk(seconds[n], b + (b_lines[n] + k), k < depth);
        MULTIPLY_STEP(sums, firsts, seconds, WIDTH / 8)
    }

    FOR_UNROLLED (int i = 0; i < 4; i++)
        FOR_UNROLLED (int n = 0; n < WIDTH / 8; n += 2) {
            const float *low = sums[i / 2][n] + i % 2 * 2, *high = sums[i / 2][n + 1] + i % 2 * 2;
#if COMPUTES_VECTORS
            compute(ARGUMENTS, batch, ROW(i), COLUMN(2 * n + place, 0), 4,
                    (float4)(low[0], low[1], high[0], high[1]));
#else
            FOR_UNROLLED (int j = 0; j < 4; j++)
                compute(ARGUMENTS, batch, ROW(i), COLUMN(2 * n + place, j), 1,
                        j < 2 ? low[j] : high[j - 2]);
#endif
        }
}
