// A product on any GPU, in plain OpenCL C 1.2, for operands of any strides.
//
// A work-group computes a HEIGHT x WIDTH tile, and each work-item EACH x EACH sums of it. The
// operands pass through local memory STEP deep, and the next step is fetched while this one is
// multiplied. Work-items fetch four neighbours at a time: at once, if that operand is ALIGNED.
// With IN_PARTS, each batch sums the next `span` of the depth.
#include "gpu/tiles.cl"

#include "common/windows.cl"

#define TALL (HEIGHT / EACH)
#define BROAD (WIDTH / EACH)
#define ITEMS (TALL * BROAD)
#define Sum4 PASTE(Sum, 4)
#define PITCH(size)                                                                                \
    ((size) / 4 + 1) // Vectors in a line of local memory, padded against bank conflicts.

// FOURS is the number of vectors of four that a work-item fetches of an operand in each step.
// ACROSS and DEEP say where vector n starts. If the operand's memory runs in depth, the vectors lie
// in different lines at one depth, and otherwise in one line at different depths.
#define FOURS(size) (STEP * (size) / 4 / ITEMS)
#define ACROSS(in_depth, size, n)                                                                  \
    ((in_depth) ? item / (STEP / 4) + (n)*ITEMS / (STEP / 4) : item % ((size) / 4) * 4)
#define DEEP(in_depth, size, n)                                                                    \
    ((in_depth) ? item % (STEP / 4) * 4 : item / ((size) / 4) + (n)*ITEMS / ((size) / 4))
#define A_ROW(n) (tile.row + ACROSS(A_RUNS_IN_DEPTH, HEIGHT, n))
#define A_DEEP(n) (reached + DEEP(A_RUNS_IN_DEPTH, HEIGHT, n))
#define B_COLUMN(n) (tile.column + ACROSS(B_RUNS_IN_DEPTH, WIDTH, n))
#define B_DEEP(n) (reached + DEEP(B_RUNS_IN_DEPTH, WIDTH, n))
#define TAPS (A_RUNS_IN_DEPTH ? 1 : FOURS(HEIGHT))

// Lines past the end repeat earlier ones, and their sums are dropped.
#define READ_ONE(x, in_depth, line, lines, line_stride, k, k_stride, n)                            \
    ((k) + (in_depth ? n : 0) < depth                                                              \
         ? READ(x, min(line + (in_depth ? 0 : n), lines - 1) * line_stride +                       \
                       ((k) + (in_depth ? n : 0)) * k_stride)                                      \
         : 0)
#define READ_FOUR(x, in_depth, line, lines, line_stride, k, k_stride)                              \
    (Sum4)(READ_ONE(x, in_depth, line, lines, line_stride, k, k_stride, 0),                        \
           READ_ONE(x, in_depth, line, lines, line_stride, k, k_stride, 1),                        \
           READ_ONE(x, in_depth, line, lines, line_stride, k, k_stride, 2),                        \
           READ_ONE(x, in_depth, line, lines, line_stride, k, k_stride, 3))

#if A_ALIGNED
#define FOUR_OF_A(n)                                                                               \
    (A_DEEP(n) < depth && IS_INSIDE(lines[n / TAPS], taps[n % TAPS])                               \
         ? LOAD(a, lines[n / TAPS].at + taps[n % TAPS].at, 1, 4)                                   \
         : (Sum4)0)
#else
#define FOUR_OF_A(n) READ_FOUR(a, A_RUNS_IN_DEPTH, A_ROW(n), rows, a_3, A_DEEP(n), a_4)
#endif
#if B_ALIGNED
#define FOUR_OF_B(n) (B_DEEP(n) < depth ? LOAD(b, b_lines[n] + B_DEEP(n) * b_3, 1, 4) : (Sum4)0)
#else
#define FOUR_OF_B(n) READ_FOUR(b, B_RUNS_IN_DEPTH, B_COLUMN(n), columns, b_4, B_DEEP(n), b_3)
#endif

#define FETCH                                                                                      \
    FOR_UNROLLED (int n = 0; n < FOURS(HEIGHT); n++) next_a[n] = FOUR_OF_A(n);                     \
    FOR_UNROLLED (int n = 0; n < FOURS(WIDTH); n++) next_b[n] = FOUR_OF_B(n);                      \
    FOR_UNROLLED (int n = 0; n < TAPS; n++) {                                                      \
        ADVANCE(taps[n], STEP);                                                                    \
    }

INLINE void deposit(local Sum4 *step, int size, bool in_depth, int item, int n, Sum4 four) {
    int across = ACROSS(in_depth, size, n);
    step += DEEP(in_depth, size, n) * PITCH(size);
    if (!in_depth) {
        step[across / 4] = four;
        return;
    }
    local Sum *column = (local Sum *)step + across;
    column[0] = four.x;
    column[4 * PITCH(size)] = four.y;
    column[8 * PITCH(size)] = four.z;
    column[12 * PITCH(size)] = four.w;
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local Sum4 lefts[2][STEP * PITCH(HEIGHT)], rights[2][STEP * PITCH(WIDTH)];
    struct tile tile = find_tile(rows, columns, HEIGHT, WIDTH);
#if IN_PARTS
    index reached = tile.batch * span;
    depth = min(depth, reached + span);
#else
    index reached = 0;
    a += MATRIX(a, tile.batch);
    b += MATRIX(b, tile.batch);
#endif

    // 32 neighbouring work-items cover 4 x 8 places, and so read few distinct words of local
    // memory.
    int item = get_local_id(0);
    int down = item / 8 % 4 + item / (4 * BROAD) * 4;
    int across = item % 8 + item / 32 % (BROAD / 8) * 8;
    struct cursor lines[FOURS(HEIGHT) / TAPS], taps[TAPS];
    index b_lines[FOURS(WIDTH)];
    FOR_UNROLLED (int n = 0; n < FOURS(HEIGHT) / TAPS; n++)
        SET_CURSOR(lines[n], LINE_AT(min(A_ROW(n), rows - (A_RUNS_IN_DEPTH ? 1 : 4))));
    FOR_UNROLLED (int n = 0; n < TAPS; n++) {
        START_AT(taps[n], A_DEEP(n));
    }
    EXPECT_STEPS(STEP);
    FOR_UNROLLED (int n = 0; n < FOURS(WIDTH); n++)
        b_lines[n] = min(B_COLUMN(n), columns - (B_RUNS_IN_DEPTH ? 1 : 4)) * b_4;

    Sum4 sums[EACH][EACH / 4], next_a[FOURS(HEIGHT)], next_b[FOURS(WIDTH)];
    FOR_UNROLLED (int i = 0; i < EACH; i++)
        FOR_UNROLLED (int j = 0; j < EACH / 4; j++) sums[i][j] = 0;
    FETCH;
    for (int side = 0; reached < depth; side ^= 1) {
        FOR_UNROLLED (int n = 0; n < FOURS(HEIGHT); n++)
            deposit(lefts[side], HEIGHT, A_RUNS_IN_DEPTH, item, n, next_a[n]);
        FOR_UNROLLED (int n = 0; n < FOURS(WIDTH); n++)
            deposit(rights[side], WIDTH, B_RUNS_IN_DEPTH, item, n, next_b[n]);
        barrier(CLK_LOCAL_MEM_FENCE);
        reached += STEP;
        FETCH;
        FOR_UNROLLED (int k = 0; k < STEP; k++)
            FOR_UNROLLED (int i = 0; i < EACH / 4; i++)
                FOR_UNROLLED (int j = 0; j < EACH / 4; j++) {
                    Sum4 first = lefts[side][k * PITCH(HEIGHT) + i * TALL + down];
                    Sum4 second = rights[side][k * PITCH(WIDTH) + j * BROAD + across];
                    sums[4 * i][j] += first.x * second;
                    sums[4 * i + 1][j] += first.y * second;
                    sums[4 * i + 2][j] += first.z * second;
                    sums[4 * i + 3][j] += first.w * second;
                }
    }

    // A copy of the sums that may live in memory, so that the epilogue need not be unrolled.
    Sum4 done[EACH * EACH / 4];
    FOR_UNROLLED (int n = 0; n < EACH * EACH / 4; n++) done[n] = sums[n % EACH][n / EACH];
#pragma unroll 1
    for (int n = 0; n < EACH * EACH / 4; n++) {
        index row = tile.row + n % EACH / 4 * TALL * 4 + down * 4 + n % 4;
        index column = tile.column + n / EACH * BROAD * 4 + across * 4;
        if (row >= rows || column >= columns) continue;
#if COMPUTES_VECTORS
        compute(ARGUMENTS, tile.batch, row, column, 4, done[n]);
#else
#pragma unroll 1
        for (int j = 0; j < min(columns - column, (index)4); j++)
            compute(ARGUMENTS, tile.batch, row, column + j, 1, ((Sum *)&done[n])[j]);
#endif
    }
}
