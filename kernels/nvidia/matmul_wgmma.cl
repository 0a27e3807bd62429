// A product with Hopper's wgmma instructions. Each warpgroup computes 64 rows of a HEIGHT x WIDTH
// tile, and the depth advances by 128 bytes through STAGES stages of local memory. With OVERLAP,
// one step's products are still running while the next begins. Each of the SLICES of the depth has
// its own warpgroups and stages.
#include "nvidia/wgmma_tile.cl"

#include "nvidia/pointwise_prologue.cl"

#define STEP (8 * CHUNK)
#define PASS (ITEMS / 8) // The rows that the work-items copy at once.
#define B_OFFSET (HEIGHT * 128)
#define STAGE_BYTES ((HEIGHT + WIDTH) * 128)
#define AHEAD (STAGES - 1 - OVERLAP)
#define B_STRIDE (B_RUNS_IN_DEPTH ? 1 : b_4)

// A work-item copies four pieces of a in each step, from 4 / TAPS lines at TAPS depths.
#if A_RUNS_IN_DEPTH
#define A_ACROSS 0
#define TAPS 1
#define A_ROW(i) (tile.row + row + PASS * (i))
#define A_DEEP(i) (chunk * CHUNK)
#else
#define A_ACROSS 1
#define TAPS (64 / PASS)
#define A_ROW(i) (tile.row + (i) / TAPS * 64 + chunk * 8)
#define A_DEEP(i) (row + (i) % TAPS * PASS)
#endif

#if B_RUNS_IN_DEPTH
#define B_ACROSS 0
#define B_COLUMN(i) (tile.column + row + PASS * (i))
#define B_DEEP(i) (chunk * CHUNK)
#else
#define B_ACROSS 1
#define B_COLUMN(i) (tile.column + PASS * (i) / 64 * 64 + chunk * 8)
#define B_DEEP(i) ((row + PASS * (i)) % 64)
#endif

#if HAS_PROLOGUE
#define FETCH_LEFT(to, k)                                                                          \
    uint chunks[4][4];                                                                             \
    FOR_UNROLLED (int i = 0; i < 4; i++)                                                           \
        compute_chunk(ARGUMENTS, chunks[i], min(A_ROW(i), rows - 1), skipped + k + A_DEEP(i),      \
                      k + A_DEEP(i) < depth);                                                      \
    FOR_UNROLLED (int i = 0; i < 4; i++)                                                           \
    asm volatile("st.shared.v4.b32 [%0], {%1,%2,%3,%4};" ::"r"(to + i * PASS * 128),               \
                 "r"(chunks[i][0]), "r"(chunks[i][1]), "r"(chunks[i][2]), "r"(chunks[i][3]))
#else
#define FETCH_LEFT(to, k)                                                                          \
    FOR_UNROLLED (int i = 0; i < 4; i++)                                                           \
    copy_left(to + i * PASS * 128, lines[i / TAPS].at + taps[i % TAPS].at,                         \
              k + A_DEEP(i) < depth && A_ROW(i) < rows,                                            \
              IS_INSIDE(lines[i / TAPS], taps[i % TAPS]))
#endif

// Lines past the end are zeros. If they repeated the last line, all would wait for one address.
#define FETCH(step)                                                                                \
    if ((step)*STEP < depth) {                                                                     \
        uint to = slot + (step) % STAGES * STAGE_BYTES;                                            \
        FOR_UNROLLED (int i = 0; i < WIDTH / PASS; i++)                                            \
            copy16(to + B_OFFSET + i * PASS * 128, b, b_lines[i] + (step)*STEP * B_STRIDE,         \
                   B_COLUMN(i) < columns && (step)*STEP + B_DEEP(i) < depth);                      \
        FETCH_LEFT(to, (step)*STEP);                                                               \
        FOR_UNROLLED (int i = 0; i < TAPS; i++) {                                                  \
            ADVANCE(taps[i], STEP);                                                                \
        }                                                                                          \
    }                                                                                              \
    COMMIT_COPIES

// Waits for this work-item's part of the next stage, and makes it visible to wgmma.
#define AWAIT_STAGE                                                                                \
    AWAIT_COPIES(AHEAD - 1);                                                                       \
    asm volatile("fence.proxy.async.shared::cta;")

kernel __attribute__((reqd_work_group_size(ALL_ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local uint4 memory[(SLICES * STAGES * STAGE_BYTES + 1024) / 16];
    int slice = SLICES > 1 ? uniform(get_local_id(0) / ITEMS) : 0;
    uint base = (((uint)(size_t)memory + 1023) & ~1023u) + slice * STAGES * STAGE_BYTES;
    int item = get_local_id(0) - slice * ITEMS, warpgroup = item >> 7;
    struct tile tile = find_tile(rows, columns, HEIGHT, WIDTH);
#if SPLIT || IN_PARTS
    index parts = CEIL_DIV(depth, span), skipped = tile.batch * span;
    depth = min(depth - skipped, span);
    if (SPLIT) tile.batch = 0;
#else
    index parts = 1, skipped = 0;
    a += MATRIX(a, tile.batch);
    b += MATRIX(b, tile.batch);
#endif
#if SLICES > 1
    index each = CEIL_DIV(depth, SLICES * STEP) * STEP;
    skipped += slice * each;
    depth = min(depth - slice * each, each);
#endif
    b += skipped * B_STRIDE;

    int row = item >> 3, chunk = item & 7;
    uint slot = base + row * 128 + ((chunk ^ (row & 7)) << 4);
    struct cursor lines[4 / TAPS], taps[TAPS];
    index b_lines[WIDTH / PASS];
    FOR_UNROLLED (int i = 0; i < 4 / TAPS; i++) lines[i] = LINE_AT(min(A_ROW(i * TAPS), rows - 1));
    FOR_UNROLLED (int i = 0; i < WIDTH / PASS; i++)
        b_lines[i] = min(B_COLUMN(i), columns) * (B_RUNS_IN_DEPTH ? b_3 : 1) + B_DEEP(i) * B_STRIDE;
    FOR_UNROLLED (int i = 0; i < TAPS; i++) {
        START_AT(taps[i], skipped + A_DEEP(i));
    }
    EXPECT_STEPS(STEP);

    Accumulator sums[WIDTH / 2];
    FOR_UNROLLED (int i = 0; i < WIDTH / 2; i++) sums[i] = 0;
#pragma unroll 1
    for (int step = 0; step < AHEAD; step++) {
        FETCH(step);
    }
    AWAIT_STAGE;
    for (int step = 0; step < CEIL_DIV(depth, STEP); step++) {
        if (SLICES == 1) barrier(CLK_LOCAL_MEM_FENCE);
        else asm volatile("bar.sync %0, %1;" ::"r"(1 + slice), "n"(ITEMS) : "memory");

        uint stage = base + step % STAGES * STAGE_BYTES;
        BEGIN_PRODUCTS;
        FOR_UNROLLED (int k = 0; k < 4; k++) {
            ulong first = descriptor(stage + warpgroup * 8192 + k * (A_RUNS_IN_DEPTH ? 32 : 2048),
                                     A_RUNS_IN_DEPTH);
            ulong second =
                descriptor(stage + B_OFFSET + k * (B_RUNS_IN_DEPTH ? 32 : 2048), B_RUNS_IN_DEPTH);
            WGMMA(WIDTH, sums, first, second, 1, A_ACROSS, B_ACROSS);
        }
        COMMIT_PRODUCTS;
        FETCH(step + AHEAD);
        AWAIT_STAGE; // The fence is slow, and here hides behind the products.
        AWAIT_PRODUCTS(OVERLAP);
    }
    AWAIT_PRODUCTS(0);
    PIN(sums, WIDTH / 2);
    finish_sums(ARGUMENTS, tile, sums, parts, (local Accumulator *)memory);
}
