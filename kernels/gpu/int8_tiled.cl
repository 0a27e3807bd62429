// An int8 product on any GPU, by dot products of four bytes. The rows of a and of b
// [columns][depth] are aligned to 16 bytes, which is a chunk.
//
// A work-group computes a HEIGHT x WIDTH tile, and each work-item EACH x 4 sums of it. The operands
// pass through local memory CHUNKS deep, and the next step is fetched while this one is multiplied.
#include "gpu/tiles.cl"

#include "common/windows.cl"

#define CHUNKS 4
#define STEP (16 * CHUNKS)
#define TALL (HEIGHT / EACH)
#define BROAD (WIDTH / 4)
#define ITEMS (TALL * BROAD)
#define PASS (ITEMS / CHUNKS) // The lines that the work-items fetch at once.

#define OF_u8(unsigned_form, signed_form) unsigned_form
#define OF_i8(unsigned_form, signed_form) signed_form
#define BY_SIGN_OF_A PASTE(OF_, TYPE_a)

#ifdef __AMDGCN__
#define HAS_AMD_BUILTIN(name) __has_builtin(name)
#else
#define HAS_AMD_BUILTIN(name) 0
#endif

INLINE int dot_add(uint first, uint second, int sum) {
#if DP4A
    asm("dp4a." BY_SIGN_OF_A("u32", "s32") ".s32 %0, %1, %2, %0;"
        : "+r"(sum)
        : "r"(first), "r"(second));
    return sum;
#elif HAS_AMD_BUILTIN(__builtin_amdgcn_sudot4)
    return __builtin_amdgcn_sudot4(BY_SIGN_OF_A(false, true), first, true, second, sum, false);
#elif HAS_AMD_BUILTIN(__builtin_amdgcn_sdot4)
    // It takes only signed bytes. An unsigned one is its low seven bits, less the signed eighth.
    if (BY_SIGN_OF_A(false, true)) return __builtin_amdgcn_sdot4(first, second, sum, false);
    return __builtin_amdgcn_sdot4(first & 0x7F7F7F7F, second, sum, false) -
           __builtin_amdgcn_sdot4(first & 0x80808080, second, 0, false);
#elif defined(cl_khr_integer_dot_product) &&                                                       \
    defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
    return sum + BY_SIGN_OF_A(dot_4x8packed_us_int, dot_4x8packed_ss_int)(first, second);
#else
    int4 x = convert_int4(BY_SIGN_OF_A(as_uchar4, as_char4)(first));
    int4 y = convert_int4(as_char4(second));
    return sum + x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w;
#endif
}

#define CHUNK_AT(x, at) (*(global const uint4 *)(x + (at)))

// Lines past the end repeat the last one, and their sums are dropped.
#define FETCH                                                                                      \
    FOR_UNROLLED (int n = 0; n < HEIGHT / PASS; n++)                                               \
        next_a[n] = k < depth && IS_INSIDE(lines[n], tap)                                          \
                        ? CHUNK_AT(a, lines[n].at + tap.at)                                        \
                        : (uint4)((FILLER & 0xFF) * 0x01010101u);                                  \
    FOR_UNROLLED (int n = 0; n < WIDTH / PASS; n++)                                                \
        next_b[n] = k < depth ? CHUNK_AT(b, b_lines[n] + k) : (uint4)0;                            \
    ADVANCE(tap, STEP);                                                                            \
    k += STEP

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    // The padding, and the order of b's columns, avoid bank conflicts.
    local uint4 lefts[2][CHUNKS][HEIGHT + 2], rights[2][CHUNKS][WIDTH + 2];
    struct tile tile = find_tile(rows, columns, HEIGHT, WIDTH);
    index reached = ENTER_BATCH(tile.batch);

    int item = get_local_id(0), chunk = item % CHUNKS, line = item / CHUNKS;
    int down = item / BROAD, across = item % BROAD;
    index k = reached + 16 * chunk, b_lines[WIDTH / PASS];
    struct cursor lines[HEIGHT / PASS], tap;
    START_AT(tap, k);
    FOR_UNROLLED (int n = 0; n < HEIGHT / PASS; n++)
        SET_CURSOR(lines[n], LINE_AT(min(tile.row + line + n * PASS, rows - 1)));
    FOR_UNROLLED (int n = 0; n < WIDTH / PASS; n++) {
        int place = line + n * PASS;
        b_lines[n] = min(tile.column + place % BROAD * 4 + place / BROAD, columns - 1) * b_3;
    }

    int sums[EACH][4];
    uint4 next_a[HEIGHT / PASS], next_b[WIDTH / PASS];
    FOR_UNROLLED (int n = 0; n < EACH * 4; n++) sums[n / 4][n % 4] = 0;
    FETCH;
    for (int side = 0; reached < depth; reached += STEP, side ^= 1) {
        FOR_UNROLLED (int n = 0; n < HEIGHT / PASS; n++)
            lefts[side][chunk][line + n * PASS] = next_a[n];
        FOR_UNROLLED (int n = 0; n < WIDTH / PASS; n++)
            rights[side][chunk][line + n * PASS] = next_b[n];
        barrier(CLK_LOCAL_MEM_FENCE);
        FETCH;
#pragma unroll 1
        for (int c = 0; c < CHUNKS; c++)
            FOR_UNROLLED (int n = 0; n < EACH * 4; n++) {
                uint4 x = lefts[side][c][n / 4 * TALL + down];
                uint4 y = rights[side][c][n % 4 * BROAD + across];
                int sum = dot_add(x.y, y.y, dot_add(x.x, y.x, sums[n / 4][n % 4]));
                sums[n / 4][n % 4] = dot_add(x.w, y.w, dot_add(x.z, y.z, sum));
            }
    }

    // The rows move up through the registers, so that the epilogue need not be unrolled.
    index column = tile.column + across * 4, end = min(tile.row + HEIGHT, rows);
    if (column >= columns) return;
#pragma unroll 1
    for (index row = tile.row + down; row < end; row += TALL) {
        int4 four = (int4)(sums[0][0], sums[0][1], sums[0][2], sums[0][3]);
        FOR_UNROLLED (int n = 0; n < EACH * 4 - 4; n++) sums[n / 4][n % 4] = sums[n / 4 + 1][n % 4];
#if COMPUTES_VECTORS
        compute(ARGUMENTS, tile.batch, row, column, 4, four);
#else
#pragma unroll 1
        for (index j = column; j < min(column + 4, columns); j++, four = four.yzwx)
            compute(ARGUMENTS, tile.batch, row, j, 1, four.x);
#endif
    }
}
