// A large product or convolution in 16 bits, by wgmma. A work-group computes `turns` tiles, one
// after another. Its last warpgroup produces: it keeps the stages of a and of b coming, across the
// ends of tiles. The others consume, 64 rows each.
#include "nvidia/wgmma.cl"

#include "nvidia/bulk_copy.cl"
#include "nvidia/tensor_maps.cl"

#define CONSUMING_WARPS (HEIGHT / 16)
#define B_OFFSET (HEIGHT * 128)
#define STAGE_BYTES ((HEIGHT + WIDTH) * 128)
#define STAGED (STAGES * STAGE_BYTES) // 16 x PIECE sums for each consuming warp.
#define DRAFTS (STAGED + HEIGHT * PIECE * 4)
#define BARRIERS (DRAFTS + 2 * MAP_BYTES)
#define STAGE(step) (base + (step) % STAGES * STAGE_BYTES)
#define FILLED(step) (base + BARRIERS + (step) % STAGES * 16)
#define EMPTIED(step) (FILLED(step) + 8)

// The work-groups that run side by side, `wave` of them, take neighbouring tiles.
#define FOR_EACH_TILE(number)                                                                      \
    for (index turn = 0, number = (index)GROUP_ID / wave * turns * wave + (index)GROUP_ID % wave;  \
         turn < turns && number < tiles; turn++, number += wave)

// The last tiles move back until they fit, and store some results a second time. So the epilogue
// has no branch for its loads to wait behind.
INLINE struct tile whole_tile(index number, index rows, index columns) {
    struct tile tile = nth_tile(number, rows, columns, HEIGHT, WIDTH);
    tile.row = min(tile.row, rows - HEIGHT);
    tile.column = min(tile.column, columns - WIDTH);
    return tile;
}

INLINE void copy_right(uint to, global const uchar *map, int column, int k, uint barrier_at) {
    barrier_expect(barrier_at, WIDTH * 128);
    if (!B_ACROSS) copy_box(to, map, column, k, barrier_at);
    else
        FOR_UNROLLED (int j = 0; j < WIDTH; j += 64)
            copy_box(to + j * 128, map, k, column + j, barrier_at);
}

// Two warps have the copy engine bring the operands, one each.
INLINE void request_boxes(PARAMETERS, local uchar *memory, bool is_left) {
    uint base = (uint)(size_t)memory, step = 0;
    global uchar *map = (global uchar *)maps + (2 * GROUP_ID + is_left) * MAP_BYTES;
    local uint *draft = (local uint *)(memory + DRAFTS + is_left * MAP_BYTES);
    if (is_left) make_map(map, draft, a, rows, depth, a_3, HEIGHT);
    else if (B_ACROSS) make_map(map, draft, b, depth, columns, b_4, 64);
    else make_map(map, draft, b, columns, depth, b_3, WIDTH);
    if (get_local_id(0) % 32) return;

    FOR_EACH_TILE(number) {
        struct tile tile = whole_tile(number, rows, columns);
#pragma unroll 1
        for (int k = 0; k < depth; k += 64, step++) {
            barrier_wait(EMPTIED(step), step / STAGES - 1);
            if (is_left) {
                barrier_expect(FILLED(step), HEIGHT * 128);
                copy_box(STAGE(step), map, tile.row, k, FILLED(step));
            } else copy_right(STAGE(step) + B_OFFSET, map, tile.column, k, FILLED(step));
        }
    }
}

#if WINDOWS
// The copy engine cannot gather windows, so the whole warpgroup does, 16 lines at a time.
INLINE void gather(PARAMETERS, local uchar *memory) {
    uint base = (uint)(size_t)memory, step = 0;
    int item = get_local_id(0) % 128, row = item / 8, chunk = item % 8;
    uint slot = row * 128 + (chunk ^ row % 8) * 16;
    global uchar *map = (global uchar *)maps + 2 * GROUP_ID * MAP_BYTES;
    if (item < 32) make_map(map, (local uint *)(memory + DRAFTS), b, columns, depth, b_3, WIDTH);
    FOR_EACH_TILE(number) {
        struct tile tile = whole_tile(number, rows, columns);
        struct cursor lines[HEIGHT / 16], tap;
        FOR_UNROLLED (int i = 0; i < HEIGHT / 16; i++) lines[i] = LINE_AT(tile.row + row + 16 * i);
        START_AT(tap, chunk * CHUNK);
#pragma unroll 1
        for (int k = 0; k < depth; k += 64, step++) {
            bool is_real = k + chunk * CHUNK < depth;
            barrier_wait(EMPTIED(step), step / STAGES - 1);
            if (item == 0) copy_right(STAGE(step) + B_OFFSET, map, tile.column, k, FILLED(step));
            FOR_UNROLLED (int i = 0; i < HEIGHT / 16; i++)
                copy_left(STAGE(step) + slot + i * 2048, lines[i].at + tap.at, is_real,
                          IS_INSIDE(lines[i], tap));
            barrier_arrive_after_copies(FILLED(step));
            ADVANCE(tap, 64);
        }
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
}
#endif

// Where a sum lies among a warp's staged ones, swizzled against bank conflicts.
INLINE uint staged_at(uint row, uint column) { return row * PIECE + (column ^ row % 4 * 8); }

// Runs the epilogue on a warp's sums, a piece at a time, so that it reads and writes along rows.
INLINE void finish_rows(PARAMETERS, index row, index column, const float *sums,
                        local float *staged) {
    uint lane = get_local_id(0) % 32, lanes = COMPUTES_VECTORS ? 4 : 1, across = PIECE >> HALVED;
    MANY_STORES
    FOR_UNROLLED (int first = 0; first < WIDTH; first += PIECE) {
        SYNC_WARP;
        FOR_UNROLLED (int n = 0; n < PIECE / 4; n++)
            *(local float2 *)(staged + staged_at(lane / 4 + n % 2 * 8, n / 2 * 8 + lane % 4 * 2)) =
                (float2)(sums[first / 2 + 2 * n], sums[first / 2 + 2 * n + 1]);
        SYNC_WARP;
#pragma unroll 8
        for (uint n = 0; n < 16 * across; n += 32 * lanes) {
            uint i = n / across + lane * lanes / across;
            uint j = NTH_COMPUTED(n % across + lane * lanes % across);
#if COMPUTES_VECTORS
            compute(ARGUMENTS, 0, row + i, column + first + j, 4,
                    *(local float4 *)(staged + staged_at(i, j))
                        AND_PARTNER(*(local float4 *)(staged + staged_at(i, j ^ PAIR))));
#else
            compute(ARGUMENTS, 0, row + i, column + first + j, 1,
                    staged[staged_at(i, j)] AND_PARTNER(staged[staged_at(i, j ^ PAIR)]));
#endif
        }
    }
}

// Tells the producers that this warp has done with a stage.
INLINE void release(uint barrier_at) {
    if (get_local_id(0) % 32 == 0) barrier_arrive(barrier_at);
}

INLINE void multiply_stage(float *sums, uint stage, uint warp) {
    ulong first = descriptor(stage + warp / 4 * 8192, true);
    ulong second = descriptor(stage + B_OFFSET, !B_ACROSS);
    PIN(sums, WIDTH / 2);
    BEGIN_PRODUCTS;
    FOR_UNROLLED (int i = 0; i < 4; i++)
        WGMMA(WIDTH, sums, first + i * 32 / 16, second + i * (B_ACROSS ? 2048 : 32) / 16, 1, 0,
              B_ACROSS);
    COMMIT_PRODUCTS;
}

INLINE void consume(PARAMETERS, local uchar *memory, uint warp) {
    uint base = (uint)(size_t)memory, step = 0;
    FOR_EACH_TILE(number) {
        float sums[WIDTH / 2];
        FOR_UNROLLED (int n = 0; n < WIDTH / 2; n++) sums[n] = 0;
#pragma unroll 1
        for (int k = 0; k < depth; k += 64, step++) {
            barrier_wait(FILLED(step), step / STAGES);
            multiply_stage(sums, STAGE(step), warp);
            AWAIT_PRODUCTS(1);
            if (k) release(EMPTIED(step - 1));
        }
        struct tile tile = whole_tile(number, rows, columns);
        AWAIT_PRODUCTS(0);
        PIN(sums, WIDTH / 2);
        release(EMPTIED(step - 1));
        finish_rows(ARGUMENTS, tile.row + warp * 16, tile.column, sums,
                    (local float *)(memory + STAGED) + warp * 16 * PIECE);
    }
}

kernel __attribute__((reqd_work_group_size(2 * HEIGHT + 128, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local uint4 unaligned[(1024 + BARRIERS + 16 * STAGES) / 16];
    local uchar *memory = (local uchar *)unaligned + (-(uint)(size_t)unaligned & 1023);
    uint base = (uint)(size_t)memory, warp = uniform(get_local_id(0) / 32);
    if (get_local_id(0) < STAGES) {
        barrier_init(FILLED(get_local_id(0)), WINDOWS ? 128 + 1 : 2);
        barrier_init(EMPTIED(get_local_id(0)), CONSUMING_WARPS);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    // The consumers' sums need the registers that the producers can spare.
    if (warp >= CONSUMING_WARPS) {
        asm volatile("//@setmaxnreg.dec.sync.aligned.u32 " QUOTE(PRODUCER_REGISTERS) ";");
#if WINDOWS
        gather(ARGUMENTS, memory);
#else
        if (warp < CONSUMING_WARPS + 2) request_boxes(ARGUMENTS, memory, warp == CONSUMING_WARPS);
#endif
    } else {
        asm volatile("//@setmaxnreg.inc.sync.aligned.u32 " QUOTE(CONSUMER_REGISTERS) ";");
        consume(ARGUMENTS, memory, warp);
    }
}
