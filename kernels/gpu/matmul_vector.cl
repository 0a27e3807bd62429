// A product with few rows on any GPU, where reading b is all the work.
//
// A work-group takes one row of a and COLUMNS columns of b. Its work-items share the depth in
// TEAMS teams, and are laid out so that neighbours read neighbouring memory, RUN elements each.
#include "gpu/tiles.cl"

#define TEAMS (B_RUNS_IN_DEPTH ? ITEMS / COLUMNS : ITEMS * RUN / COLUMNS)

#if RUN == 4
#define Run PASTE(Sum, 4)
#define READ_RUN(x, at) LOAD(x, at, 1, 4)
#else
#define Run Sum
#define READ_RUN READ
#endif

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local Run shares[ITEMS];
    struct tile tile = find_tile(rows, columns, 1, COLUMNS);
    int item = get_local_id(0);
    a += MATRIX(a, tile.batch) + tile.row * a_3;

    // Columns past the end repeat earlier ones, and their sums are dropped.
    Run share = 0;
#if B_RUNS_IN_DEPTH
    b += MATRIX(b, tile.batch) + min(tile.column + item / TEAMS, columns - 1) * b_4;
#pragma unroll 6
    for (index k = item % TEAMS * RUN; k < depth; k += TEAMS * RUN)
        share += READ_RUN(a, k * a_4) * READ_RUN(b, k);
#else
    b += MATRIX(b, tile.batch) + min(tile.column + item * RUN % COLUMNS, columns - RUN) * b_4;
#pragma unroll 6
    for (index k = item * RUN / COLUMNS; k < depth; k += TEAMS)
        share += READ(a, k * a_4) * READ_RUN(b, k * b_3);
#endif
    shares[item] = share;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item >= COLUMNS || tile.column + item >= columns) return;

    Sum sum = 0;
    local const Sum *parts = (local const Sum *)shares;
#pragma unroll 16
    for (int n = 0; n < ITEMS * RUN / COLUMNS; n++) {
        // Each column starts at another team, and so at another bank of local memory.
        int turn = (n + item * RUN) % (TEAMS * RUN);
        sum += parts[B_RUNS_IN_DEPTH ? item * TEAMS * RUN + turn : n * COLUMNS + item];
    }
    compute(ARGUMENTS, tile.batch, tile.row, tile.column + item, 1, sum);
}
