// Attention with f32's accuracy, by Hopper's wgmma. See flash_attention.cl.
//
// Each factor is split into three parts of bf16, which has f32's range, and the six largest
// products of parts are taken. Tensor cores truncate as they add, so the smallest products go
// first, and the sums of each block are added outside them.
//
// Keys and values pass through registers to be split. While the tensor cores score a block of keys,
// the work-items split its values, and while they mix the values, the next block's keys.
#include "nvidia/wgmma.cl"

#include "nvidia/attention_fragments.cl"

// Local memory holds the three parts of the keys, and then of the values. Each is rows of 128 bytes
// under the 128-byte swizzle.
#define PART_BYTES (BLOCK * 128)
#define BLOCKS_BYTES (6 * PART_BYTES)
#define ALIGNMENT 1024
#define TEAM 64
#define PASS (4 * ITEMS / HEAD) // The rows that the work-items load at once.
#define EACH_PASS FOR_UNROLLED (int i = 0; i < BLOCK / PASS; i++)
#define OWN_ROW(i) ((int)get_local_id(0) / (HEAD / 4) + (i)*PASS)
#define OWN_QUAD ((int)get_local_id(0) % (HEAD / 4))

// The pairs of parts, smallest product first.
#define EACH_PRODUCT(X) X(2, 0) X(0, 2) X(1, 1) X(1, 0) X(0, 1) X(0, 0)

struct blocks {
    uint keys, values;
    int first, end;
    float4 loaded[BLOCK / PASS];
};

// Splits two neighbours. An infinity ends up in the last part, which meets only first parts.
INLINE void split(uint *pieces, int stride, float low, float high) {
    FOR_UNROLLED (int part = 0; part < 2; part++) {
        uint both;
        asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
        low -= as_float(both << 16), high -= as_float(both & 0xFFFF0000);
        pieces[part * stride] = both;
    }
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pieces[2 * stride]) : "f"(high), "f"(low));
}

// Four floats, or zeros if they are not `real`. The compiler may not put this load off.
INLINE float4 load_early(global const float *address, bool real) {
    float x = 0, y = 0, z = 0, w = 0;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.v4.f32 {%0,%1,%2,%3}, [%4]; }"
                 : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
                 : "l"(address), "r"((uint)real));
    return (float4)(x, y, z, w);
}

// Starts loading the block of x from the key `first` on, whose rows are `width` long.
#define LOAD_BLOCK(x, first, width)                                                                \
    EACH_PASS {                                                                                    \
        int key = (first) + i * PASS / 16 * 16 + KEY_IN_ROW(OWN_ROW(i % (16 / PASS)));             \
        index at = KEY_AT(x, PAGE ? min(key, (int)depth - 1) : key) + 4 * OWN_QUAD;                \
        blocks->loaded[i] = load_early(x + at, key < blocks->end && 4 * OWN_QUAD < width);         \
    }

INLINE void store_parts(const struct blocks *blocks, uint to) {
    EACH_PASS {
        uint pieces[3][2];
        split(&pieces[0][0], 2, blocks->loaded[i].x, blocks->loaded[i].y);
        split(&pieces[0][1], 2, blocks->loaded[i].z, blocks->loaded[i].w);
        uint at = to + OWN_ROW(i) * 128 + (OWN_QUAD * 8 ^ (OWN_ROW(i) & 7) * 16);
        FOR_UNROLLED (int part = 0; part < 3; part++)
            asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(at + part * PART_BYTES),
                         "r"(pieces[part][0]), "r"(pieces[part][1]));
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

INLINE void start_blocks(PARAMETERS, struct blocks *blocks, uint base, int first, int end) {
    blocks->keys = base, blocks->values = base + 3 * PART_BYTES, blocks->end = end;
    LOAD_BLOCK(keys, first, features);
    struct blocks first_keys = *blocks;
    LOAD_BLOCK(b, first, columns);
    store_parts(&first_keys, blocks->keys);
}

INLINE void await_block(PARAMETERS, struct blocks *blocks, int first, int end) {
    blocks->first = first;
    barrier(CLK_LOCAL_MEM_FENCE);
}

typedef uint Query;
#define QUERY_PIECES 12 // Four for each part.

INLINE void load_queries(PARAMETERS, Query queries[][QUERY_PIECES], const index *row) {
    FOR_UNROLLED (int n = 0; n < FEATURES / 4; n++) {
        int k = n / 2 * 8 + get_local_id(0) % 4 * 2;
        float2 pair = k < features ? *(global const float2 *)(a + row[n % 2] * a_3 + k) : (float2)0;
        split(&queries[n / 4][n % 4], 4, pair.x, pair.y);
    }
}

// Adds the product of two parts to d. The first product of all replaces d instead.
#define MULTIPLY(width, d, left, steps, right, step_bytes, across, i, j)                           \
    FOR_UNROLLED (int k = 0; k < steps; k++) {                                                     \
        ulong part = descriptor(right, !across) + (j * PART_BYTES + k * step_bytes) / 16;          \
        if (i == 2 && k == 0) WGMMA_FROM_REGISTERS(width, d, (left[k] + 4 * i), part, 0, across);  \
        else WGMMA_FROM_REGISTERS(width, d, (left[k] + 4 * i), part, 1, across);                   \
    }

INLINE void score(PARAMETERS, struct blocks *blocks, float *scores, Query queries[][QUERY_PIECES]) {
    FOR_UNROLLED (int n = 0; n < BLOCK / 2; n++) asm volatile("" : "=f"(scores[n]));
    BEGIN_PRODUCTS;
#define SCORE(i, j) MULTIPLY(BLOCK, scores, queries, FEATURES / 16, blocks->keys, 32, 0, i, j)
    EACH_PRODUCT(SCORE)
    COMMIT_PRODUCTS;
    store_parts(blocks, blocks->values);
    LOAD_BLOCK(keys, blocks->first + BLOCK, features);
    AWAIT_PRODUCTS(0);
    PIN(scores, BLOCK / 2);
}

INLINE void mix_values(PARAMETERS, struct blocks *blocks, float *sums, const float *weights) {
    uint pieces[BLOCK / 16][12];
    float mixed[HEAD / 2];
    FOR_UNROLLED (int n = 0; n < BLOCK / 4; n++)
        split(&pieces[n / 4][n % 4], 4, weights[2 * n], weights[2 * n + 1]);
    FOR_UNROLLED (int n = 0; n < BLOCK / 16 * 12; n++)
        asm volatile("" : "+r"(pieces[n / 12][n % 12]));
    FOR_UNROLLED (int n = 0; n < HEAD / 2; n++) asm volatile("" : "=f"(mixed[n]));
    barrier(CLK_LOCAL_MEM_FENCE);
    BEGIN_PRODUCTS;
#define MIX(i, j) MULTIPLY(HEAD, mixed, pieces, BLOCK / 16, blocks->values, 2048, 1, i, j)
    EACH_PRODUCT(MIX)
    COMMIT_PRODUCTS;
    if (blocks->first + BLOCK < blocks->end) {
        store_parts(blocks, blocks->keys);
        LOAD_BLOCK(b, blocks->first + BLOCK, columns);
    }
    AWAIT_PRODUCTS(0);
    PIN(mixed, HEAD / 2);
    FOR_UNROLLED (int n = 0; n < HEAD / 2; n++) sums[n] += mixed[n];
}

#include "nvidia/flash_attention.cl"
