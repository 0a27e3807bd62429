// A large product in 16 bits, by wgmma and the copy engine. A work-group computes `turns` tiles,
// one after another. Two of its warps produce: they keep the stages of a and of b coming, across
// the ends of tiles. Two warpgroups consume, 64 rows each.
#include "nvidia/wgmma.cl"

#include "nvidia/bulk_copy.cl"
#include "nvidia/tensor_maps.cl"

#define STAGES 4
#define B_OFFSET (HEIGHT * 128)
#define STAGE_BYTES ((HEIGHT + WIDTH) * 128)
#define STAGED (STAGES * STAGE_BYTES) // 16 x 64 sums for each consuming warp.
#define DRAFTS (STAGED + 8 * 4096)
#define BARRIERS (DRAFTS + 2 * MAP_BYTES)
#define STAGE(step) (base + (step) % STAGES * STAGE_BYTES)
#define FILLED(step) (base + BARRIERS + (step) % STAGES * 16)
#define EMPTIED(step) (FILLED(step) + 8)

// The work-groups that run side by side, `wave` of them, take neighbouring tiles.
#define FOR_EACH_TILE(number)                                                                      \
    for (index turn = 0, number = (index)GROUP_ID / wave * turns * wave + (index)GROUP_ID % wave;  \
         turn < turns && number < tiles; turn++, number += wave)

INLINE void produce(PARAMETERS, local uchar *memory, bool is_left) {
    uint base = (uint)(size_t)memory, step = 0;
    global uchar *map = (global uchar *)maps + (2 * GROUP_ID + is_left) * MAP_BYTES;
    local uint *draft = (local uint *)(memory + DRAFTS + is_left * MAP_BYTES);
    if (is_left) make_map(map, draft, a, rows, depth, a_3, HEIGHT);
    else if (B_ACROSS) make_map(map, draft, b, depth, columns, b_4, 64);
    else make_map(map, draft, b, columns, depth, b_3, 64);
    if (get_local_id(0) % 32) return;

    FOR_EACH_TILE(number) {
        struct tile tile = nth_tile(number, rows, columns, HEIGHT, WIDTH);
#pragma unroll 1
        for (int k = 0; k < depth; k += 64, step++) {
            barrier_wait(EMPTIED(step), step / STAGES - 1);
            barrier_expect(FILLED(step), (is_left ? HEIGHT : WIDTH) * 128);
            if (is_left) copy_box(STAGE(step), map, tile.row, k, FILLED(step));
            else
                FOR_UNROLLED (int j = 0; j < WIDTH; j += 64) {
                    int column = tile.column + j;
                    copy_box(STAGE(step) + B_OFFSET + j * 128, map, B_ACROSS ? k : column,
                             B_ACROSS ? column : k, FILLED(step));
                }
        }
    }
}

// Where a sum lies among a warp's staged ones, swizzled against bank conflicts.
INLINE uint staged_at(uint row, uint column) { return row * 64 + (column ^ row % 4 * 8); }

// Runs the epilogue on a warp's sums, 16 x 64 at a time, so that it reads and writes along rows.
INLINE void finish_rows(PARAMETERS, index top, index left, const float *sums, local float *staged) {
    uint lane = get_local_id(0) % 32, lanes = COMPUTES_VECTORS ? 4 : 1;
#pragma unroll 1
    for (int block = 0; block < WIDTH / 64; block++, left += 64) {
        SYNC_WARP;
        FOR_UNROLLED (int i = 0; i < WIDTH / 64; i++)
            if (i == block)
                FOR_UNROLLED (int n = 0; n < 16; n++)
                    *(local float2 *)(staged +
                                      staged_at(lane / 4 + n % 2 * 8, n / 2 * 8 + lane % 4 * 2)) =
                        (float2)(sums[32 * i + 2 * n], sums[32 * i + 2 * n + 1]);
        SYNC_WARP;
#pragma unroll 8
        for (uint n = 0; n < 16 * 64; n += 32 * lanes) {
            uint i = (n + lane * lanes) / 64, j = (n + lane * lanes) % 64;
            if (top + i >= rows || left + j >= columns) continue;
#if COMPUTES_VECTORS
            compute(ARGUMENTS, 0, top + i, left + j, 4,
                    *(local float4 *)(staged + staged_at(i, j)));
#else
            compute(ARGUMENTS, 0, top + i, left + j, 1, staged[staged_at(i, j)]);
#endif
        }
    }
}

// Tells the producers that this warp has done with a stage.
INLINE void release(uint barrier_at) {
    if (get_local_id(0) % 32 == 0) barrier_arrive(barrier_at);
}

INLINE void consume(PARAMETERS, local uchar *memory, uint warp) {
    uint base = (uint)(size_t)memory, step = 0;
    FOR_EACH_TILE(number) {
        float sums[WIDTH / 2];
        FOR_UNROLLED (int n = 0; n < WIDTH / 2; n++) sums[n] = 0;
#pragma unroll 1
        for (int k = 0; k < depth; k += 64, step++) {
            barrier_wait(FILLED(step), step / STAGES);
            ulong left = descriptor(STAGE(step) + warp / 4 * 8192, true);
            ulong right = descriptor(STAGE(step) + B_OFFSET, !B_ACROSS);
            PIN(sums, WIDTH / 2);
            BEGIN_PRODUCTS;
            FOR_UNROLLED (int i = 0; i < 4; i++)
                WGMMA(WIDTH, sums, left + i * 32 / 16, right + i * (B_ACROSS ? 2048 : 32) / 16, 1,
                      0, B_ACROSS);
            COMMIT_PRODUCTS;
            AWAIT_PRODUCTS(1);
            if (k) release(EMPTIED(step - 1));
        }
        struct tile tile = nth_tile(number, rows, columns, HEIGHT, WIDTH);
        AWAIT_PRODUCTS(0);
        PIN(sums, WIDTH / 2);
        release(EMPTIED(step - 1));
        finish_rows(ARGUMENTS, tile.row + warp * 16, tile.column, sums,
                    (local float *)(memory + STAGED + warp * 4096));
    }
}

kernel __attribute__((reqd_work_group_size(384, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local uint4 unaligned[(1024 + BARRIERS + 16 * STAGES) / 16];
    local uchar *memory = (local uchar *)unaligned + (-(uint)(size_t)unaligned & 1023);
    uint base = (uint)(size_t)memory, warp = uniform(get_local_id(0) / 32);
    if (get_local_id(0) < STAGES) {
        barrier_init(FILLED(get_local_id(0)), 2);
        barrier_init(EMPTIED(get_local_id(0)), 8);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    // The consumers' sums need the registers that the producers can spare.
    if (warp >= 8) {
        asm volatile("//@setmaxnreg.dec.sync.aligned.u32 40;");
        if (warp < 10) produce(ARGUMENTS, memory, warp == 8);
    } else {
        asm volatile("//@setmaxnreg.inc.sync.aligned.u32 232;");
        consume(ARGUMENTS, memory, warp);
    }
}
