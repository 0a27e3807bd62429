// A product in f32 on Hopper's tensor cores. Each number is a triple of bf16, and of the nine
// products of their parts the six that matter are summed. b was packed as triples, and a is split
// in registers. Tensor cores truncate their sums, so each step's sums are added up in plain f32.
//
// The depth advances through STAGES stages of local memory. Each warp copies its own 16 rows of a,
// and the copy engine brings b. Two warpgroups take turns: while one multiplies, the other splits.
#include "nvidia/wgmma_tile.cl"

#include "common/triples.cl"
#include "nvidia/bulk_copy.cl"

#define STEP TRIPLE_STEP
#define B_OFFSET (HEIGHT * STEP * 4)
#define FILLED (B_OFFSET + WIDTH * STEP * 6) // The stage's barrier for the copy of b.
#define STAGE_BYTES (FILLED + 128)
#define LAST_STAGE ((STAGES - 1) * STAGE_BYTES)

// Where an element of a lies in a stage. The rows are swizzled, so that no access meets a bank
// conflict.
INLINE uint a_offset(uint row, uint k) { return row * STEP * 4 + (k ^ row % 4 * 8) * 4; }

#define START_A                                                                                    \
    int row = warp * 16 + lane / 8, deep = lane % 8 * 4, ends[4];                                  \
    uint slot = base + a_offset(row, deep);                                                        \
    struct cursor lines[4], tap;                                                                   \
    global const float *starts[4];                                                                 \
    FOR_UNROLLED (int i = 0; i < 4; i++) {                                                         \
        lines[i] = LINE_AT(min(tile.row + row + 4 * i, rows - 1));                                 \
        starts[i] = a + lines[i].at;                                                               \
        ends[i] = tile.row + row + 4 * i < rows ? depth : 0;                                       \
        KEEP("+l"(starts[i]));                                                                     \
        KEEP("+r"(ends[i]));                                                                       \
    }                                                                                              \
    KEEP("+r"(slot));                                                                              \
    START_AT(tap, skipped + deep)

#define FETCH_A(stage)                                                                             \
    FOR_UNROLLED (int i = 0; i < 4; i++)                                                           \
        copy16(slot + stage + i * 4 * STEP * 4, starts[i], tap.at,                                 \
               deep < ends[i] & IS_INSIDE(lines[i], tap));                                         \
    COMMIT_COPIES;                                                                                 \
    deep += STEP;                                                                                  \
    ADVANCE(tap, STEP)

#define FETCH_B(step, stage)                                                                       \
    if (get_local_id(0) == ITEMS - 1 && step < steps) {                                            \
        barrier_expect(base + stage + FILLED, blocks * 8 * STEP * 6);                              \
        bulk_copy(base + stage + B_OFFSET, b + (step)*b_3, blocks * 8 * STEP * 6,                  \
                  base + stage + FILLED);                                                          \
    }

// Rounds two numbers to a pair of bf16, and leaves the rest in them.
INLINE uint take_part(float2 *rest) {
    uint pair;
    asm volatile("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(rest->y), "f"(rest->x));
    *rest -= as_float2((uint2)(pair << 16, pair & 0xFFFF0000));
    return pair;
}

// `first` is the address of the work-item's first element.
INLINE void split_a(uint first, uint parts[3][2][4]) {
    SYNC_WARP;
    float2 pairs[8];
    FOR_UNROLLED (int n = 0; n < 8; n++)
        asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];"
                     : "=f"(pairs[n].x), "=f"(pairs[n].y)
                     : "r"((first ^ a_offset(0, n / 2 * 8)) + a_offset(n % 2 * 8, 0)));
    FOR_UNROLLED (int n = 0; n < 8; n++) {
        float2 rest = pairs[n] * TRIPLE_SCALE;
        FOR_UNROLLED (int i = 0; i < 3; i++) parts[i][n / 4][n % 4] = take_part(&rest);
    }
}

// Multiplies part i of a by part j of b, for half k of a step. `right` begins b's descriptor:
// unswizzled blocks, 128 bytes apart in depth.
#define MULTIPLY_HALF(i, j, k, adds)                                                               \
    WGMMA_FROM_REGISTERS(WIDTH, products, parts_of_a[now][i][k],                                   \
                         as_ulong((uint2)(right + (j * TRIPLE_APART + TRIPLE_AT(16 * k, 0)) / 8,   \
                                          TRIPLE_AT(0, 8) / 8)),                                   \
                         adds, 0)
#define MULTIPLY(i, j, adds)                                                                       \
    MULTIPLY_HALF(i, j, 0, adds);                                                                  \
    MULTIPLY_HALF(i, j, 1, 1)

// A warpgroup's turn comes once all its warps have finished the step before.
#if HEIGHT == 64
#define AWAIT_TURN barrier(CLK_LOCAL_MEM_FENCE)
#define PASS_TURN
#else
#define BY_WARPGROUP(first, second)                                                                \
    asm volatile("{ .reg .pred p; setp.lt.u32 p, %0, 4; @p " first "; @!p " second                 \
                 "; }" ::"r"(warp)                                                                 \
                 : "memory")
#define AWAIT_TURN BY_WARPGROUP("bar.sync 1, 256", "bar.sync 2, 256")
#define PASS_TURN BY_WARPGROUP("bar.arrive 2, 256", "bar.arrive 1, 256")
#endif

// Whether this is true for any work-item of the group.
INLINE bool any_item(bool condition) {
    uint any;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.or.pred p, 0, p;"
                 "selp.u32 %0, 1, 0, p; }"
                 : "=r"(any)
                 : "r"((uint)condition)
                 : "memory");
    return any;
}

// Computes the sums with plain multiplications, which is right for every number.
INLINE void multiply_plainly(PARAMETERS, struct tile tile, index skipped, local uchar *memory,
                             float *sums) {
    uint base = (uint)(size_t)memory;
    int warp = get_local_id(0) / 32, lane = get_local_id(0) % 32;
    START_A;
    FOR_UNROLLED (int n = 0; n < WIDTH / 2; n++) sums[n] = 0;
    for (int step = 0; step < CEIL_DIV(depth, STEP); step++) {
        uint stage = step % 2 * STAGE_BYTES;
        local float *right = (local float *)(memory + stage + B_OFFSET);
        FETCH_A(stage);
#pragma unroll 4
        for (int i = get_local_id(0); i < STEP * WIDTH; i += ITEMS)
            if (tile.column + i % WIDTH < columns)
                right[i] = read_triple(b + step * b_3 + TRIPLE_AT(i / WIDTH, i % WIDTH));
        AWAIT_COPIES(0);
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
        for (int k = 0; k < STEP; k++)
            FOR_UNROLLED (int n = 0; n < WIDTH / 2; n++) {
                uint at = stage + a_offset(warp * 16 + lane / 4 + n / 2 % 2 * 8, k);
                sums[n] += *(local float *)(memory + at) *
                           right[k * WIDTH + n / 4 * 8 + lane % 4 * 2 + n % 2];
            }
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local uchar memory[STAGES * STAGE_BYTES] __attribute__((aligned(128)));
    uint base = (uint)(size_t)memory;
    int warp = get_local_id(0) / 32, lane = get_local_id(0) % 32;
    struct tile tile = find_tile(rows, columns, HEIGHT, WIDTH);
#if SPLIT || IN_PARTS
    index parts = CEIL_DIV(depth, span), skipped = tile.batch * span;
    depth = min(depth - skipped, span);
    if (SPLIT) tile.batch = 0;
    b += skipped / STEP * b_3;
#else
    index parts = 1, skipped = 0;
    a += MATRIX(a, tile.batch);
    b += MATRIX(b, tile.batch);
#endif
    b += TRIPLE_AT(0, tile.column);
    int steps = CEIL_DIV(depth, STEP),
        blocks = CEIL_DIV(min(columns - tile.column, (index)WIDTH), 8);

#pragma unroll 1
    for (int step = 0; step < STAGES; step++) {
        if (get_local_id(0) == ITEMS - 1) barrier_init(base + step * STAGE_BYTES + FILLED, 1);
        if (step < STAGES - 1) FETCH_B(step, step * STAGE_BYTES);
    }
    START_A;
#pragma unroll 1
    for (int step = 0; step < STAGES - 1; step++) {
        FETCH_A(step * STAGE_BYTES);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (warp >= 4) PASS_TURN;

    float sums[WIDTH / 2], products[WIDTH / 2];
    FOR_UNROLLED (int n = 0; n < WIDTH / 2; n++) sums[n] = products[n] = 0;
    uint stage = 0, previous = LAST_STAGE, phase = 0;
    uint mine = base + a_offset(warp * 16 + lane / 4, lane % 4 * 2);
    KEEP("+r"(mine));
    uint parts_of_a[2][3][2][4]; // The next step's are made while this step's are multiplied.
    AWAIT_COPIES(STAGES - 2);
    split_a(mine, parts_of_a[0]);
#pragma unroll 1
    for (int step = 0; step < steps;)
        FOR_UNROLLED (int now = 0; now < 2; now++, step++) {
            if (now && step == steps) break;
            barrier_wait(base + stage + FILLED, phase);
            uint right = uniform((base + stage + B_OFFSET & 0x3FFFF) / 16 | 128 / 16 << 16);
            AWAIT_TURN;

            // The smallest products go first, so that truncation takes the least from them.
            PIN(products, WIDTH / 2);
            BEGIN_PRODUCTS;
            MULTIPLY(2, 0, 0);
            MULTIPLY(1, 1, 1);
            MULTIPLY(0, 2, 1);
            MULTIPLY(1, 0, 1);
            MULTIPLY(0, 1, 1);
            MULTIPLY(0, 0, 1);
            COMMIT_PRODUCTS;
            PASS_TURN;
            FETCH_B(step + STAGES - 1, previous);
            FETCH_A(previous);
            previous = stage;
            phase ^= stage == LAST_STAGE;
            stage = stage == LAST_STAGE ? 0 : stage + STAGE_BYTES;
            AWAIT_COPIES(STAGES - 2);
            split_a(mine + stage, parts_of_a[1 - now]);
            AWAIT_PRODUCTS(0);
            PIN(products, WIDTH / 2);
            FOR_UNROLLED (int n = 0; n < WIDTH / 2; n++) sums[n] += products[n];
        }
    if (HEIGHT > 64 && warp < 4) AWAIT_TURN;
    AWAIT_COPIES(0);

    // Triples fail only for numbers or sums that are huge or not finite, and then leave no finite
    // sum.
    bool failed = false;
    FOR_UNROLLED (int n = 0; n < WIDTH / 2; n++) {
        failed |= n / 4 < blocks && !(fabs(sums[n]) < INFINITY);
        sums[n] *= 1 / (TRIPLE_SCALE * TRIPLE_SCALE);
    }
    if (any_item(failed)) multiply_plainly(ARGUMENTS, tile, skipped, memory, sums);
    finish_sums(ARGUMENTS, tile, sums, parts, (local float *)memory);
}
