// A product of f16 with sums in f32, by whatever instruction a GPU has for that. The work-items of
// a subgroup hold a small matrix between them, a fragment, and multiply fragments together.
//
// A work-group computes a HEIGHT x WIDTH tile, and each subgroup a BLOCK_HEIGHT x BLOCK_WIDTH block
// of it. Both operands are rows that run in depth, aligned to 16 bytes and padded to them with
// zeros.
//
// The file of an instruction comes before this one, and defines:
//
//   M, N, K                 It adds the product of M x K and K x N to M x N sums.
//   Left, Right, Sums       What a work-item holds of each. Sums is SUM_COUNT floats.
//   SLICE                   Local memory holds an operand as [depth / SLICE][lines][SLICE].
//   load_left, load_right   Load the fragment that starts at `at`. Slices are `pitch` apart.
//   multiply                The instruction.
//   SUM_ROW, SUM_COLUMN     Where a lane's sum number n lies in the fragment.
//   KERNEL_ATTRIBUTES       What the kernel must declare, such as its size of subgroup.
#include "gpu/tiles.cl"

#include "common/windows.cl"

#define STEP 32
#define RUN 8 // Elements in 16 bytes.
#define DOWN (BLOCK_HEIGHT / M)
#define ACROSS (BLOCK_WIDTH / N)
#define ITEMS (HEIGHT / BLOCK_HEIGHT * WIDTH / BLOCK_WIDTH * SUBGROUP)

// Four neighbouring work-items fetch one line of a step, so all of them fetch LINES at once.
#define LINES (ITEMS * RUN / STEP)
#define PITCH(lines) (((lines) + 2) * SLICE) // Padded against bank conflicts.
#define PLACE(lines, line, k) ((k) / SLICE * PITCH(lines) + (line)*SLICE + (k) % SLICE)

// Lines past the end repeat earlier ones, and their sums are dropped.
#define FETCH                                                                                      \
    FOR_UNROLLED (int n = 0; n < HEIGHT / LINES; n++)                                              \
        next_a[n] = reached + deep < depth && IS_INSIDE(lines[n], tap)                             \
                        ? *(global const uint4 *)(a + (lines[n].at + tap.at))                      \
                        : 0;                                                                       \
    FOR_UNROLLED (int n = 0; n < WIDTH / LINES; n++)                                               \
        next_b[n] =                                                                                \
            reached + deep < depth ? *(global const uint4 *)(b + (b_lines[n] + reached)) : 0;      \
    ADVANCE(tap, STEP)

// The sums leave through local memory, so that the epilogue runs along rows. A band is one row of
// fragments of every block.
#define BAND_HEIGHT (HEIGHT / DOWN)
#define OPERAND_VECTORS (STEP / SLICE * (PITCH(HEIGHT) + PITCH(WIDTH)) / RUN)
#define BAND_VECTORS (BAND_HEIGHT * WIDTH / 4)

INLINE void finish_band(PARAMETERS, struct tile tile, int band, local const float *sums) {
    int lanes = COMPUTES_VECTORS ? 4 : 1;
#pragma unroll 1
    for (int at = get_local_id(0) * lanes; at < BAND_HEIGHT * WIDTH; at += ITEMS * lanes) {
        index row = tile.row + at / WIDTH / M * BLOCK_HEIGHT + band * M + at / WIDTH % M;
        index column = tile.column + at % WIDTH;
        if (row >= rows || column >= columns) continue;
#if COMPUTES_VECTORS
        compute(ARGUMENTS, tile.batch, row, column, 4, *(local const float4 *)(sums + at));
#else
        compute(ARGUMENTS, tile.batch, row, column, 1, sums[at]);
#endif
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) KERNEL_ATTRIBUTES void
run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local uint4 memory[OPERAND_VECTORS > BAND_VECTORS ? OPERAND_VECTORS : BAND_VECTORS];
    local ushort *lefts = (local ushort *)memory, *rights = lefts + PLACE(HEIGHT, 0, STEP);
    struct tile tile = find_tile(rows, columns, HEIGHT, WIDTH);
    index reached = ENTER_BATCH(tile.batch);

    int item = get_local_id(0), lane = item % SUBGROUP;
    int block_row = item / SUBGROUP / (WIDTH / BLOCK_WIDTH) * BLOCK_HEIGHT;
    int block_column = item / SUBGROUP % (WIDTH / BLOCK_WIDTH) * BLOCK_WIDTH;
    int line = item / (STEP / RUN), deep = item % (STEP / RUN) * RUN;
    struct cursor lines[HEIGHT / LINES], tap;
    index b_lines[WIDTH / LINES];
    FOR_UNROLLED (int n = 0; n < HEIGHT / LINES; n++)
        SET_CURSOR(lines[n], LINE_AT(min(tile.row + line + n * LINES, rows - 1)));
    FOR_UNROLLED (int n = 0; n < WIDTH / LINES; n++)
        b_lines[n] = min(tile.column + line + n * LINES, columns - 1) * b_3 + deep;
    START_AT(tap, reached + deep);

    Sums sums[DOWN][ACROSS];
    uint4 next_a[HEIGHT / LINES], next_b[WIDTH / LINES];
    FOR_UNROLLED (int i = 0; i < DOWN; i++)
        FOR_UNROLLED (int j = 0; j < ACROSS; j++) sums[i][j] = 0;
    FETCH;
    while (reached < depth) {
        FOR_UNROLLED (int n = 0; n < HEIGHT / LINES; n++)
            *(local uint4 *)(lefts + PLACE(HEIGHT, line + n * LINES, deep)) = next_a[n];
        FOR_UNROLLED (int n = 0; n < WIDTH / LINES; n++)
            *(local uint4 *)(rights + PLACE(WIDTH, line + n * LINES, deep)) = next_b[n];
        barrier(CLK_LOCAL_MEM_FENCE);
        reached += STEP;
        FETCH;
#pragma unroll 1
        for (int k = 0; k < STEP; k += K) {
            Right seconds[ACROSS];
            FOR_UNROLLED (int j = 0; j < ACROSS; j++)
                seconds[j] =
                    load_right(rights + PLACE(WIDTH, block_column + j * N, k), PITCH(WIDTH), lane);
            FOR_UNROLLED (int i = 0; i < DOWN; i++) {
                Left first =
                    load_left(lefts + PLACE(HEIGHT, block_row + i * M, k), PITCH(HEIGHT), lane);
                FOR_UNROLLED (int j = 0; j < ACROSS; j++)
                    sums[i][j] = multiply(first, seconds[j], sums[i][j]);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // The sums are indexed by constants only, so they stay in registers.
#pragma unroll 1
    for (int band = 0; band < DOWN; band++) {
        local float *block = (local float *)memory + block_row / DOWN * WIDTH + block_column;
        FOR_UNROLLED (int j = 0; j < ACROSS; j++) {
            Sums fragment = sums[0][j];
            FOR_UNROLLED (int i = 1; i < DOWN; i++) fragment = i <= band ? sums[i][j] : fragment;
            FOR_UNROLLED (int n = 0; n < SUM_COUNT; n++)
                block[SUM_ROW(lane, n) * WIDTH + j * N + SUM_COLUMN(lane, n)] =
                    ((float *)&fragment)[n];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        finish_band(ARGUMENTS, tile, band, (local const float *)memory);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
