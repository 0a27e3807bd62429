// A product on any GPU, in plain OpenCL C 1.2, for operands of any strides.
//
// SIDE x SIDE work-items compute a TILE x TILE block, EACH x EACH sums apiece. The operands pass
// through local memory STEP deep, and the next step is fetched while this one is multiplied. Each
// work-item fetches four neighbours of each operand: at once, if that operand is ALIGNED.
#include "tiles.cl"
#include "windows.cl"

#define TILE (SIDE * EACH)
#define ITEMS (SIDE * SIDE)
#define STEP (4 * ITEMS / TILE)
#define Sum4 PASTE(Sum, 4)

// Where a work-item's first neighbour lies in a step, if memory runs in depth or across.
#define ACROSS(in_depth) ((in_depth) ? item / (STEP / 4) : item % (TILE / 4) * 4)
#define DEEP(in_depth) ((in_depth) ? item % (STEP / 4) * 4 : item / (TILE / 4))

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
#define FETCH_A                                                                                    \
    next_a = a_deep < depth && IS_INSIDE(line, tap) ? LOAD(a, line.at + tap.at, 1, 4) : (Sum4)0;   \
    ADVANCE(tap, STEP)
#else
#define FETCH_A next_a = READ_FOUR(a, A_RUNS_IN_DEPTH, row, rows, a_3, a_deep, a_4)
#endif
#if B_ALIGNED
#define FETCH_B next_b = b_deep < depth ? LOAD(b, b_line + b_deep * b_3, 1, 4) : (Sum4)0
#else
#define FETCH_B next_b = READ_FOUR(b, B_RUNS_IN_DEPTH, column, columns, b_4, b_deep, b_3)
#endif

INLINE void deposit(local Sum4 (*step)[TILE / 4 + 1], bool in_depth, int item, Sum4 four) {
    int deep = DEEP(in_depth), across = ACROSS(in_depth);
    if (!in_depth) {
        step[deep][across / 4] = four;
        return;
    }
    ((local Sum *)step[deep])[across] = four.x;
    ((local Sum *)step[deep + 1])[across] = four.y;
    ((local Sum *)step[deep + 2])[across] = four.z;
    ((local Sum *)step[deep + 3])[across] = four.w;
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local Sum4 lefts[2][STEP][TILE / 4 + 1], rights[2][STEP][TILE / 4 + 1];
    struct tile tile = find_tile(rows, columns, TILE, TILE);
    a += MATRIX(a, tile.batch);
    b += MATRIX(b, tile.batch);

    // 32 neighbours cover 4 x 8 places, and so read few distinct words of local memory.
    int item = get_local_id(0);
    int down = item / 8 % 4 + item / (4 * SIDE) * 4, across = item % 8 + item / 32 % (SIDE / 8) * 8;
    index row = tile.row + ACROSS(A_RUNS_IN_DEPTH), a_deep = DEEP(A_RUNS_IN_DEPTH);
    index column = tile.column + ACROSS(B_RUNS_IN_DEPTH), b_deep = DEEP(B_RUNS_IN_DEPTH);
    struct spot line = LINE_AT(min(row, rows - (A_RUNS_IN_DEPTH ? 1 : 4)));
    FIRST_TAP(tap, a_deep);
    index b_line = min(column, columns - (B_RUNS_IN_DEPTH ? 1 : 4)) * b_4;

    Sum4 sums[EACH][EACH / 4], next_a, next_b;
    FOR_UNROLLED (int i = 0; i < EACH; i++)
        FOR_UNROLLED (int j = 0; j < EACH / 4; j++) sums[i][j] = 0;
    FETCH_A;
    FETCH_B;
    for (index step = 0; step < CEIL_DIV(depth, STEP); step++) {
        int side = step & 1;
        deposit(lefts[side], A_RUNS_IN_DEPTH, item, next_a);
        deposit(rights[side], B_RUNS_IN_DEPTH, item, next_b);
        barrier(CLK_LOCAL_MEM_FENCE);
        a_deep += STEP;
        b_deep += STEP;
        FETCH_A;
        FETCH_B;
        FOR_UNROLLED (int k = 0; k < STEP; k++)
            FOR_UNROLLED (int i = 0; i < EACH / 4; i++)
                FOR_UNROLLED (int j = 0; j < EACH / 4; j++) {
                    Sum4 first = lefts[side][k][i * SIDE + down];
                    Sum4 second = rights[side][k][j * SIDE + across];
                    sums[4 * i][j] += first.x * second;
                    sums[4 * i + 1][j] += first.y * second;
                    sums[4 * i + 2][j] += first.z * second;
                    sums[4 * i + 3][j] += first.w * second;
                }
    }

    // A copy that may live in memory, so that the epilogue need not be unrolled.
    Sum4 done[EACH * EACH / 4];
    FOR_UNROLLED (int n = 0; n < EACH * EACH / 4; n++) done[n] = sums[n % EACH][n / EACH];
#pragma unroll 1
    for (int n = 0; n < EACH * EACH / 4; n++) {
        row = tile.row + n % EACH / 4 * SIDE * 4 + down * 4 + n % 4;
        column = tile.column + n / EACH * SIDE * 4 + across * 4;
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
