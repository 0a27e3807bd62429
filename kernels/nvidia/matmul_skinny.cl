// A product of few rows on NVIDIA's tensor cores, where reading b is all the work. b goes straight
// from global memory to registers, as mma's left operand, and eight rows of a are its right one.
//
// A work-group takes ROWS rows and COLUMNS columns, and its WARPS warps share the depth in steps.
// In a step, a work-item holds a slab of b: PIECES pieces of eight depths, for each of LINES
// columns. mma sums over the pieces of four neighbouring work-items, and does not mind which depths
// those are as long as a and b agree. So each kind of slab chooses the depths that it reads best.
#include "gpu/prologue.cl"
#include "nvidia/tensor_cores.cl"

#define LINES (COLUMNS / 8)
#define PIECES 4
#define STEP (4 * PIECES * 8)

// The assembler would move each load down to its first use, where it then waits alone. These loads
// stay ahead of ISSUE_LOADS, and so are under way together.
#define ISSUE_LOADS asm volatile("bar.warp.sync -1;" ::: "memory")

INLINE uint load4(global const void *at) {
    uint bits;
    asm volatile("ld.global.u32 %0, [%1];" : "=r"(bits) : "l"(at));
    return bits;
}

INLINE uint2 load8(global const void *at) {
    uint2 bits;
    asm volatile("ld.global.v2.u32 {%0,%1}, [%2];" : "=r"(bits.x), "=r"(bits.y) : "l"(at));
    return bits;
}

#define DEFINE_LOAD16(name, hint)                                                                  \
    INLINE uint4 name(global const void *at) {                                                     \
        uint4 bits;                                                                                \
        asm volatile("ld.global" hint ".v4.u32 {%0,%1,%2,%3}, [%4];"                               \
                     : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)                      \
                     : "l"(at));                                                                   \
        return bits;                                                                               \
    }

DEFINE_LOAD16(load16, "")
// Weights are read once, and would only push a out of the first-level cache.
DEFINE_LOAD16(stream16, ".L1::no_allocate")

#define COMPONENT(vector, n)                                                                       \
    ((n) == 0 ? (vector).x : (n) == 1 ? (vector).y : (n) == 2 ? (vector).z : (vector).w)

#ifdef BITS
#include "nvidia/block_slabs.cl"
#else
#include "nvidia/plain_slabs.cl"
#endif

typedef float Sums[LINES / 2][4]; // Of eight rows.

// Rows past the end repeat the last one, and their sums are dropped.
INLINE void fetch_rows(PARAMETERS, uint4 (*xs)[PIECES], index row, index step, int quarter) {
    FOR_UNROLLED (int piece = 0; piece < PIECES; piece++) {
        index k = step * STEP + DEPTH_OF_PIECE(quarter, piece);
        FOR_UNROLLED (int i = 0; i < ROWS / 8; i++) {
            xs[i][piece] = 0;
            if (k < depth) xs[i][piece] = load16(a + min(row + 8 * i, rows - 1) * a_3 + k);
        }
    }
}

INLINE void fetch_held_row(local const ushort *held, uint4 *xs, index depth, index step,
                           int quarter) {
    FOR_UNROLLED (int piece = 0; piece < PIECES; piece++) {
        index k = step * STEP + DEPTH_OF_PIECE(quarter, piece);
        xs[piece] = 0;
        if (k < depth) xs[piece] = *(local const uint4 *)(held + k);
    }
}

INLINE void multiply_slab(Sums *sums, const struct slab *slab, uint4 (*xs)[PIECES]) {
    FOR_UNROLLED (int piece = 0; piece < PIECES; piece++) {
        uint weights[LINES / 2][2][4];
        FOR_UNROLLED (int line = 0; line < LINES; line++)
            FOR_UNROLLED (int pair = 0; pair < 4; pair++)
                weights[line / 2][pair / 2][pair % 2 * 2 + line % 2] =
                    pair_of(slab, line, piece, pair);
        FOR_UNROLLED (int i = 0; i < ROWS / 8; i++) {
            uint4 x = xs[i][piece];
            FOR_UNROLLED (int j = 0; j < LINES / 2; j++) MMA(sums[i][j], weights[j][0], x.x, x.y);
            FOR_UNROLLED (int j = 0; j < LINES / 2; j++) MMA(sums[i][j], weights[j][1], x.z, x.w);
        }
    }
}

kernel __attribute__((reqd_work_group_size(32 * WARPS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local float staged[WARPS][ROWS][COLUMNS + 1];
    index down = CEIL_DIV(rows, ROWS), group = GROUP_ID, steps = CEIL_DIV(depth, STEP);
    index top = group % down * ROWS, left = group / down * COLUMNS;
    int item = get_local_id(0), warp = item / 32, eighth = item % 32 / 4, quarter = item % 4;

    Sums sums[ROWS / 8] = {0};
    uint4 xs[ROWS / 8][PIECES];
    struct slab slab;
#if HAS_PROLOGUE
    // The first weights are on their way while the row is computed.
    fetch_slab(ARGUMENTS, &slab, left, eighth, min((index)warp, steps - 1), quarter);
    ISSUE_LOADS;
    RUN_PROLOGUE;
    for (index step = warp; step < steps; step += WARPS) {
        fetch_held_row(held, xs[0], depth, step, quarter);
        multiply_slab(sums, &slab, xs);
        if (step + WARPS >= steps) break;
        fetch_slab(ARGUMENTS, &slab, left, eighth, step + WARPS, quarter);
        ISSUE_LOADS;
    }
#else
    for (index step = warp; step < steps; step += WARPS) {
        fetch_rows(ARGUMENTS, xs, top + eighth, step, quarter);
        fetch_slab(ARGUMENTS, &slab, left, eighth, step, quarter);
        ISSUE_LOADS;
        multiply_slab(sums, &slab, xs);
    }
#endif

    FOR_UNROLLED (int i = 0; i < ROWS / 8; i++)
        FOR_UNROLLED (int line = 0; line < LINES; line++)
            FOR_UNROLLED (int n = 0; n < 2; n++)
                staged[warp][8 * i + 2 * quarter + n][eighth * LINES + line] =
                    sums[i][line / 2][line % 2 * 2 + n];
    barrier(CLK_LOCAL_MEM_FENCE);
    int j = item % COLUMNS, high = min(rows - top, (index)ROWS);
    if (left + j >= columns) return;
    for (int i = item / COLUMNS; i < high; i += 32 * WARPS / COLUMNS) {
        float sum = 0;
        FOR_UNROLLED (int n = 0; n < WARPS; n++) sum += staged[n][i][j];
        compute(ARGUMENTS, 0, top + i, left + j, 1, sum);
    }
}
