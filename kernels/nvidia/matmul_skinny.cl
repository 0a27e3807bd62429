// A product of up to eight rows on NVIDIA's tensor cores, where reading b is all the work. A
// work-group takes COLUMNS columns, and its WARPS warps share the steps of the depth. With
// PREFETCHES, each asks for the weights of that many steps ahead.
#include "gpu/prologue.cl"
#include "nvidia/slabs.cl"

#define STAGED_ROWS (HAS_PROLOGUE ? 1 : ROWS)

// The work-item's pieces of a row, which lies in global or local memory.
#define FETCH_PIECES(xs, row, load)                                                                \
    FOR_UNROLLED (int piece = 0; piece < PIECES; piece++) {                                        \
        index first = step * STEP + DEPTH_OF_PIECE(quarter, 0), k = DEPTH_OF_PIECE(0, piece);      \
        xs[piece] = 0;                                                                             \
        if (IS_IN_DEPTH(first + k)) xs[piece] = load(row + first + k);                             \
    }
#define LOAD_HELD(at) *(local const uint4 *)(at)

#define PREFETCH(ahead)                                                                            \
    if (step + (ahead)*WARPS < steps)                                                              \
    prefetch_slab(ARGUMENTS, left, eighth, step + (ahead)*WARPS, quarter)

INLINE void multiply_slab(float (*sums)[4], const struct slab *slab, const uint4 *xs) {
    FOR_UNROLLED (int piece = 0; piece < PIECES; piece++) {
        Operand operands[LINES / 2];
        decode_piece(operands, slab, piece);
        multiply_piece(sums, operands, xs[piece]);
    }
}

kernel __attribute__((reqd_work_group_size(32 * WARPS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local float staged[WARPS][STAGED_ROWS][COLUMNS + 1];
    uint item = get_local_id(0);
    int warp = item / 32, eighth = item % 32 / 4, quarter = item % 4;
    index left = GROUP_ID * COLUMNS, steps = CEIL_DIV(depth, STEP), step = warp;

    // The first weights are on their way while a prologue computes the row.
    struct slab slab;
    fetch_slab(ARGUMENTS, &slab, left, eighth, min(step, steps - 1), quarter);
    FOR_UNROLLED (int ahead = 1; ahead <= PREFETCHES; ahead++) PREFETCH(ahead);
#if HAS_PROLOGUE
    ISSUE_LOADS;
#endif
    RUN_PROLOGUE;

    // Rows past the end repeat the last one, and their sums are dropped.
    a += min((index)eighth, rows - 1) * a_3;
    Sums sums = {0};
    while (step < steps) {
        uint4 xs[PIECES];
#if HAS_PROLOGUE
        FETCH_PIECES(xs, held, LOAD_HELD);
#else
        FETCH_PIECES(xs, a, load16);
        ISSUE_LOADS;
#endif
        multiply_slab(sums, &slab, xs);
        step += WARPS;
        if (step >= steps) break;
        fetch_slab(ARGUMENTS, &slab, left, eighth, step, quarter);
        if (PREFETCHES) PREFETCH(PREFETCHES);
    }

    FOR_UNROLLED (int n = 0; n < 2 * LINES; n++) {
        int row = 2 * quarter + n / LINES, line = n % LINES;
        if (row < STAGED_ROWS)
            staged[warp][row][eighth * LINES + line] = SUM_OF(sums, n / LINES, line);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    int i = item / COLUMNS, j = item % COLUMNS;
    if (i >= rows || left + j >= columns) return;
    float sum = 0;
    FOR_UNROLLED (int n = 0; n < WARPS; n++) sum += staged[n][i][j];
    compute(ARGUMENTS, 0, i, left + j, 1, sum);
}
