// A small int8 product by wgmma, whose work-group holds the whole depth of a HEIGHT x WIDTH tile in
// local memory. All its loads are therefore under way at once. With HAS_PROLOGUE it computes its
// rows of a, while the weights arrive.
//
// Each of the STEPS holds 128 bytes of each row of a, and then of each column of b. wgmma always
// takes 64 rows, so a lower tile multiplies some of the weights too, and drops those sums.
#include "nvidia/wgmma.cl"

#define ITEMS (32 * WARPS) // That fetch rows. One more warpgroup fetches the weights.
#define STEP 128
#define STEP_BYTES ((HEIGHT + WIDTH) * STEP)
#define SWIZZLED(line, byte) ((line)*STEP + ((byte) ^ (line) % 8 * CHUNK))

#if HAS_PROLOGUE
#define FOUR_OF_A(row, k) as_uint(prologue(ARGUMENTS, row, k, 4))
#else
#define FOUR_OF_A(row, k) (*(global const uint *)(a + (row)*a_3 + (k)))
#endif

// Weights past the depth are zeros, which cancel whatever a has there. Columns past the end repeat
// the last one.
INLINE void fetch_weights(PARAMETERS, index left, uint base) {
    uint line = get_local_id(0) % 128 / 8, byte = get_local_id(0) % 8 * CHUNK;
#pragma unroll 1
    for (int j = line; j < WIDTH; j += 16) {
        global const char *column = b + min(left + j, columns - 1) * b_3 + byte;
        FOR_UNROLLED (int step = 0; step < STEPS; step++)
            copy16(base + step * STEP_BYTES + (HEIGHT + j - line) * STEP + SWIZZLED(line, byte),
                   column, step * STEP, step < STEPS - 1 || byte + step * STEP < depth);
    }
    COMMIT_COPIES;
    AWAIT_COPIES(0);
}

// A warp takes RUNS steps of each of its rows at once, so that their loads overlap. Rows and
// elements past the end repeat the last ones.
INLINE void fetch_rows(PARAMETERS, index top, local uchar *memory) {
    uint line = get_local_id(0) / 32, byte = get_local_id(0) % 32 * 4;
    int last = CEIL_DIV(depth, CHUNK) * CHUNK - 4;
#pragma unroll 1
    for (int step = 0; step < STEPS; step += RUNS) {
        int first = min(step, STEPS - RUNS), k = first * STEP + byte;
        uint fours[HEIGHT / WARPS][RUNS];
        FOR_UNROLLED (int i = 0; i < HEIGHT / WARPS; i++)
            FOR_UNROLLED (int n = 0; n < RUNS; n++)
                fours[i][n] = FOUR_OF_A(min(top + (int)line + i * WARPS, rows - 1),
                                        n < RUNS - 1 ? k + n * STEP : min(k + n * STEP, last));
        FOR_UNROLLED (int i = 0; i < HEIGHT / WARPS; i++)
            FOR_UNROLLED (int n = 0; n < RUNS; n++)
                *(local uint *)(memory + (first + n) * STEP_BYTES + i * WARPS * STEP +
                                SWIZZLED(line, byte)) = fours[i][n];
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS + 128, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local uint4 unaligned[(MEMORY_BYTES + 1024) / 16];
    local uchar *memory = (local uchar *)unaligned + (-(uint)(size_t)unaligned & 1023);
    uint base = (uint)(size_t)memory;
    uint number = GROUP_ID, across = CEIL_DIV(columns, WIDTH);
    struct tile tile = {0, number / across * HEIGHT, number % across * WIDTH};
    int item = get_local_id(0);
    if (item < ITEMS) fetch_rows(ARGUMENTS, tile.row, memory);
    else fetch_weights(ARGUMENTS, tile.column, base);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    barrier(CLK_LOCAL_MEM_FENCE);

    // The first warpgroups each multiply SHARE of the columns.
    int left = uniform(item / 128) * SHARE;
    int sums[SHARE / 2];
    FOR_UNROLLED (int i = 0; i < SHARE / 2; i++) sums[i] = 0;
    if (left < WIDTH) {
        PIN(sums, SHARE / 2);
        BEGIN_PRODUCTS;
        ulong first = descriptor(base, true), second = first + (HEIGHT + left) * STEP / 16;
        FOR_UNROLLED (int k = 0; k < 4 * STEPS; k++) {
            int at = (k / 4 * STEP_BYTES + k % 4 * 32) / 16;
            WGMMA(SHARE, sums, first + at, second + at, 1, 0, 0);
        }
        COMMIT_PRODUCTS;
        AWAIT_PRODUCTS(0);
        PIN(sums, SHARE / 2);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    local int *staged = (local int *)memory;
    int row = item % 128 / 32 * 16 + item % 32 / 4;
    if (left < WIDTH && row < HEIGHT)
        FOR_UNROLLED (int n = 0; n < SHARE / 4; n++)
            *(local int2 *)(staged + (row + n % 2 * 8) * PITCH(WIDTH) + left + n / 2 * 8 +
                            item % 4 * 2) = (int2)(sums[2 * n], sums[2 * n + 1]);
    barrier(CLK_LOCAL_MEM_FENCE);
    int finishers = ITEMS % WIDTH ? ITEMS / 4 * 3 : ITEMS; // They make whole rows.
    GROUP_STORES if (item < finishers)
        finish_tile(ARGUMENTS, tile, staged, HEIGHT, WIDTH, finishers);
}
