// A product of up to ROWS rows on NVIDIA's tensor cores, where reading b is all the work.
//
// A work-group takes STRIPS strips of COLUMNS columns. Its warps form a team for each strip, which
// shares the steps of the depth, and SPLIT work-groups may share those too.
#include "gpu/prologue.cl"
#include "nvidia/last_arrival.cl"
#include "nvidia/slabs.cl"

#define ITEMS (32 * WARPS)
#define WIDTH (STRIPS * COLUMNS)
#define TEAM_WARPS (WARPS / STRIPS)
#define STRIDE (SPLIT * TEAM_WARPS) // Between the steps of a warp.

typedef float4 Tile[ROWS][PITCH(WIDTH) / 4];

// The work-group's items share a tile, each with up to FOURS vectors.
#define FOURS CEIL_DIV(ROWS *WIDTH / 4, ITEMS)
#define FOR_FOURS(n, i, j)                                                                         \
    FOR_UNROLLED (uint n = 0, at = get_local_id(0), i, j; n < FOURS; n++, at += ITEMS)             \
        if (i = at / (WIDTH / 4), j = at % (WIDTH / 4),                                            \
            (n + 1) * ITEMS <= ROWS * WIDTH / 4 || i < ROWS)

// A is where the rows lie. Rows past the end repeat the last one, and their sums are dropped.
#if HAS_PROLOGUE
#define A held
#define LOAD_A(row, k) *(local const uint4 *)(held + (k))
#else
#define A a
#define LOAD_A(row, k) load16(a + min((index)(row), rows - 1) * a_3 + (k))
#endif

#define FETCH_PIECES(xs)                                                                           \
    FOR_UNROLLED (int n = 0; n < PIECES * EIGHTS; n++) {                                           \
        index first = step * STEP + DEPTH_OF_PIECE(quarter, 0), k = DEPTH_OF_PIECE(0, n / EIGHTS); \
        xs[n] = 0;                                                                                 \
        if (IS_IN_DEPTH(first + k)) xs[n] = LOAD_A(n % EIGHTS * 8 + eighth, first + k);            \
    }

INLINE void multiply_slab(Sums *sums, const struct slab *slab, const uint4 *xs) {
    FOR_UNROLLED (int piece = 0; piece < PIECES; piece++) {
        Operand operands[LINES / 2];
        decode_piece(operands, slab, piece);
        FOR_UNROLLED (int i = 0; i < EIGHTS; i++)
            multiply_piece(sums[i], operands, xs[piece * EIGHTS + i]);
    }
}

INLINE void stage_sums(local Tile *tile, Sums *sums, int column) {
    FOR_UNROLLED (int n = 0; n < 2 * EIGHTS; n++) {
        int row = n / 2 * 8 + get_local_id(0) % 4 * 2 + n % 2;
        local float *mine = (local float *)(*tile)[row] + column;
        if (row < ROWS)
            FOR_UNROLLED (int line = 0; line < LINES; line += 2)
                *(local float2 *)(mine + line) = (float2)(SUM_OF(sums[n / 2], n % 2, line),
                                                          SUM_OF(sums[n / 2], n % 2, line + 1));
    }
}

// Adds up the tiles of the teams' warps, and of the work-groups that share the depth, always in the
// same order. True for the one work-group whose first tile then holds the totals.
INLINE bool join_sums(PARAMETERS, local Tile *tiles, local uint *arrivals) {
    float4 totals[FOURS];
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_FOURS(n, i, j) {
        totals[n] = tiles[0][i][j];
        FOR_UNROLLED (int warp = 1; warp < TEAM_WARPS; warp++) totals[n] += tiles[warp][i][j];
    }
#if SPLIT > 1
    global float4(*parts)[ROWS][WIDTH / 4] = (global void *)partials;
    parts += GROUP_ID / SPLIT * SPLIT;
    FOR_FOURS(n, i, j) parts[GROUP_ID % SPLIT][i][j] = totals[n];
    if (!arrives_last(counters + GROUP_ID / SPLIT, SPLIT, arrivals)) return false;
    FOR_FOURS(n, i, j) {
        totals[n] = 0;
        FOR_UNROLLED (int part = 0; part < SPLIT; part++)
            totals[n] += load_fresh(&parts[part][i][j]);
    }
#endif
    FOR_FOURS(n, i, j) tiles[0][i][j] = totals[n];
    barrier(CLK_LOCAL_MEM_FENCE);
    return true;
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local Tile tiles[TEAM_WARPS];
    local uint arrivals;
    uint item = get_local_id(0), group = GROUP_ID;
    int strip = item / 32 / TEAM_WARPS, member = item / 32 % TEAM_WARPS;
    int eighth = item % 32 / 4, quarter = item % 4;
    struct tile tile = {0, 0, group / SPLIT * WIDTH};
    index left = tile.column + strip * COLUMNS;
    index first_step = group % SPLIT * TEAM_WARPS + member, step = first_step;
    index steps = strip < STRIPS && left < columns ? CEIL_DIV(depth, STEP) : 0;

    // The first weights are on their way while a prologue computes the row.
    struct slab next;
    if (step < steps) fetch_slab(ARGUMENTS, &next, left, eighth, step, quarter);
#if HAS_PROLOGUE
    FENCE_LOADS;
#endif
    RUN_PROLOGUE;

    Sums sums[EIGHTS] = {0};
#pragma unroll 1
    for (; step < steps; step += STRIDE) {
        struct slab slab = next;
        uint4 xs[PIECES * EIGHTS];
        FETCH_PIECES(xs);
        if (step + STRIDE < steps)
            fetch_slab(ARGUMENTS, &next, left, eighth, step + STRIDE, quarter);
        FENCE_LOADS;
        multiply_slab(sums, &slab, xs);
    }
    mend_sums(ARGUMENTS, sums, A, 0, left, first_step, steps, STRIDE);

    if (strip < STRIPS) stage_sums(&tiles[member], sums, strip * COLUMNS + eighth * LINES);
    if (!join_sums(ARGUMENTS, tiles, &arrivals)) return;
    // finish_tile wants whole rows of work-items.
    int finishers = ITEMS - ITEMS % (WIDTH / (COMPUTES_VECTORS ? LANES : 1));
    if (item < finishers)
        finish_tile(ARGUMENTS, tile, (local float *)tiles, ROWS, WIDTH, finishers);
}
