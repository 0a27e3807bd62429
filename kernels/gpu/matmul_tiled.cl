// A product on any GPU, in plain OpenCL C 1.2, for operands of any strides.
//
// A work-group computes a HEIGHT x WIDTH tile, and each work-item DOWN x ACROSS sums of it. The
// operands pass through local memory STEP deep, and the next step is fetched while this one is
// multiplied. Work-items fetch a RUN of neighbours at a time: at once, if that operand is ALIGNED.
#include "gpu/tiles.cl"

#include "common/windows.cl"

#define TALL (HEIGHT / DOWN)
#define BROAD (WIDTH / ACROSS)
#define ITEMS (TALL * BROAD)
#define Sum4 PASTE(Sum, 4)

// RUNS is the number of runs that a work-item fetches of an operand in each step. LINE and DEEP say
// where run n starts. If the operand's memory runs in depth, the runs lie in different lines at one
// depth, and otherwise in one line at different depths.
#define RUNS(size) (STEP * (size) / RUN / ITEMS)
#define RUNS_IN_STEP (STEP / RUN)
#define LINE(in_depth, size, n)                                                                    \
    ((in_depth) ? item / RUNS_IN_STEP + (n)*ITEMS / RUNS_IN_STEP : item % ((size) / 4) * 4)
#define DEEP(in_depth, size, n)                                                                    \
    ((in_depth) ? item % RUNS_IN_STEP * RUN : item / ((size) / 4) + (n)*ITEMS / ((size) / 4))
#define A_ROW(n) (tile.row + LINE(A_RUNS_IN_DEPTH, HEIGHT, n))
#define A_DEEP(n) (reached + DEEP(A_RUNS_IN_DEPTH, HEIGHT, n))
#define B_COLUMN(n) (tile.column + LINE(B_RUNS_IN_DEPTH, WIDTH, n))
#define B_DEEP(n) (reached + DEEP(B_RUNS_IN_DEPTH, WIDTH, n))
#define TAPS (A_RUNS_IN_DEPTH ? 1 : RUNS(HEIGHT))

// Operands in 16 bits are aligned and run in depth. They are decoded only when they are deposited,
// so that fetching waits for nothing, and once for all the work-items that multiply them.
#if !IN_16_BITS
#define Run Sum4
#define LOAD_RUN(x, at) LOAD(x, at, 1, 4)
#define FOUR_OF(run, n) (run)
#else
#define Run uint4
#define LOAD_RUN(x, at) *(global const Run *)(x + (at))
#define FOUR_OF(run, n) PASTE(TYPE_a, _decode)(4, as_ushort4(n ? run.hi : run.lo))
#endif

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
#define RUN_OF_A(n)                                                                                \
    (A_DEEP(n) < depth && IS_INSIDE(lines[n / TAPS], taps[n % TAPS])                               \
         ? LOAD_RUN(a, lines[n / TAPS].at + taps[n % TAPS].at)                                     \
         : (Run)0)
#else
#define RUN_OF_A(n) READ_FOUR(a, A_RUNS_IN_DEPTH, A_ROW(n), rows, a_3, A_DEEP(n), a_4)
#endif
#if B_ALIGNED
#define RUN_OF_B(n) (B_DEEP(n) < depth ? LOAD_RUN(b, b_lines[n] + B_DEEP(n) * b_3) : (Run)0)
#else
#define RUN_OF_B(n) READ_FOUR(b, B_RUNS_IN_DEPTH, B_COLUMN(n), columns, b_4, B_DEEP(n), b_3)
#endif

#define FETCH                                                                                      \
    FOR_UNROLLED (int n = 0; n < RUNS(HEIGHT); n++) next_a[n] = RUN_OF_A(n);                       \
    FOR_UNROLLED (int n = 0; n < RUNS(WIDTH); n++) next_b[n] = RUN_OF_B(n);                        \
    FOR_UNROLLED (int n = 0; n < TAPS; n++) {                                                      \
        ADVANCE(taps[n], STEP);                                                                    \
    }

// Local memory holds a step as [depth][lines]. Runs in depth are deposited across that grain, so
// the vectors of four lines are permuted by the depth, which avoids bank conflicts.
#define SWIZZLE(in_depth, k) ((in_depth) ? (k) / RUN * (8 / RUNS_IN_STEP) : 0)

INLINE void deposit(local Sum4 *step, int size, bool in_depth, int item, int n, Run run) {
    int line = LINE(in_depth, size, n), k = DEEP(in_depth, size, n);
    local Sum *first = (local Sum *)step + k * size + (line ^ 4 * SWIZZLE(in_depth, k));
    FOR_UNROLLED (int part = 0; part < RUN / 4; part++, first += 4 * size) {
        Sum4 four = FOUR_OF(run, part);
        if (!in_depth) *(local Sum4 *)first = four;
        else
            first[0] = four.x, first[size] = four.y, first[2 * size] = four.z,
            first[3 * size] = four.w;
    }
}

// The epilogue takes a burst of rows at once, so that their loads overlap.
#define BURST (COMPUTES_VECTORS ? 4 : 1)

INLINE void finish_four(PARAMETERS, index batch, index row, index column, Sum4 four) {
    if (row >= rows || column >= columns) return;
#if COMPUTES_VECTORS
    compute(ARGUMENTS, batch, row, column, 4, four);
#else
#pragma unroll 1
    for (index end = min(column + 4, columns); column < end; column++, four = four.yzwx)
        compute(ARGUMENTS, batch, row, column, 1, four.x);
#endif
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) KERNEL_ATTRIBUTES void
run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local Sum4 lefts[2][STEP * HEIGHT / 4], rights[2][STEP * WIDTH / 4];
    struct tile tile = find_tile(rows, columns, HEIGHT, WIDTH);
    index reached = ENTER_BATCH(tile.batch);
#if IN_16_BITS
    b_4 = b_3, b_3 = 1; // It is given as [columns, depth].
#endif

    // 32 neighbouring work-items cover 4 x 8 places, and so read few distinct words of local
    // memory.
    int item = get_local_id(0);
    int down = item / 8 % 4 + item / (4 * BROAD) * 4;
    int across = item % 8 + item / 32 % (BROAD / 8) * 8;
    struct cursor lines[RUNS(HEIGHT) / TAPS], taps[TAPS];
    index b_lines[RUNS(WIDTH)];
    FOR_UNROLLED (int n = 0; n < RUNS(HEIGHT) / TAPS; n++)
        SET_CURSOR(lines[n], LINE_AT(min(A_ROW(n), rows - (A_RUNS_IN_DEPTH ? 1 : 4))));
    FOR_UNROLLED (int n = 0; n < TAPS; n++) {
        START_AT(taps[n], A_DEEP(n));
    }
    EXPECT_STEPS(STEP);
    FOR_UNROLLED (int n = 0; n < RUNS(WIDTH); n++)
        b_lines[n] = min(B_COLUMN(n), columns - (B_RUNS_IN_DEPTH ? 1 : 4)) * b_4;

    Sum4 sums[ACROSS / 4 * DOWN];
    Run next_a[RUNS(HEIGHT)], next_b[RUNS(WIDTH)];
    FOR_UNROLLED (int n = 0; n < ACROSS / 4 * DOWN; n++) sums[n] = 0;
    FETCH;
    for (int side = 0; reached < depth; side ^= 1) {
        FOR_UNROLLED (int n = 0; n < RUNS(HEIGHT); n++)
            deposit(lefts[side], HEIGHT, A_RUNS_IN_DEPTH, item, n, next_a[n]);
        FOR_UNROLLED (int n = 0; n < RUNS(WIDTH); n++)
            deposit(rights[side], WIDTH, B_RUNS_IN_DEPTH, item, n, next_b[n]);
        barrier(CLK_LOCAL_MEM_FENCE);
        reached += STEP;
        FETCH;
        FOR_UNROLLED (int k = 0; k < STEP; k++) {
            local Sum4 *left = lefts[side] + k * HEIGHT / 4 + (down ^ SWIZZLE(A_RUNS_IN_DEPTH, k));
            local Sum4 *right =
                rights[side] + k * WIDTH / 4 + (across ^ SWIZZLE(B_RUNS_IN_DEPTH, k));
            FOR_UNROLLED (int i = 0; i < DOWN; i += 4)
                FOR_UNROLLED (int j = 0; j < ACROSS / 4; j++) {
                    Sum4 first = left[i / 4 * TALL], second = right[j * BROAD];
                    sums[j * DOWN + i] += first.x * second;
                    sums[j * DOWN + i + 1] += first.y * second;
                    sums[j * DOWN + i + 2] += first.z * second;
                    sums[j * DOWN + i + 3] += first.w * second;
                }
        }
    }

    // The sums move up after each burst, so they stay in registers though the loop is not unrolled.
#pragma unroll 1
    for (int n = 0; n < ACROSS / 4 * DOWN; n += BURST) {
        index row = tile.row + n % DOWN / 4 * TALL * 4 + down * 4 + n % 4;
        index column = tile.column + n / DOWN * BROAD * 4 + across * 4;
        FOR_UNROLLED (int i = 0; i < BURST; i++)
            finish_four(ARGUMENTS, tile.batch, row + i, column, sums[i]);
        FOR_UNROLLED (int i = BURST; i < ACROSS / 4 * DOWN; i++) sums[i - BURST] = sums[i];
    }
}
