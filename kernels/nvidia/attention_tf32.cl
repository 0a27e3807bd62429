// Attention with f32's accuracy on tensor cores. See flash_attention.cl.
//
// Each factor is split into a high and a low part of TF32, which has f32's range, and three of the
// four products of parts are taken. Tensor cores truncate as they add, so their sums are kept
// short, and the small products have sums of their own.
#include "nvidia/tensor_cores.cl"

#include "nvidia/attention_fragments.cl"

// Rows are padded against bank conflicts.
#define KEY_PLACE(row, chunk) ((row) * (4 * FEATURES | 64) + (chunk)*16)
#define VALUE_PLACE(row, chunk) ((row) * (4 * HEAD + 16) + (chunk)*16)
#define KEY_BYTES KEY_PLACE(BLOCK, 0)
#define VALUE_BYTES VALUE_PLACE(BLOCK, 0)
#define ALIGNMENT 16
#define AFTER_COPIES
#define TEAM 16
#include "nvidia/attention_stages.cl"

// The high part is always finite, and tensor cores ignore the low part's last digits.
INLINE uint2 split(float x) {
    const float largest = 0x1.FFCp127f;
    uint high = (as_uint(fmin(fmax(x, -largest), largest)) + 0x1000) & 0xFFFFE000;
    return (uint2)(high, as_uint(x - as_float(high)));
}

#define MMA_TF32(d, a, a_part, b, b_part)                                                          \
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "                                      \
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                    \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                           \
        : "r"(a[0].a_part), "r"(a[1].a_part), "r"(a[2].a_part), "r"(a[3].a_part),                  \
          "r"(b[0].b_part), "r"(b[1].b_part))

// Adds a product of depth 8 to a tile of 16 x 8.
INLINE void multiply(float *large, float *small, const uint2 *left, float first, float second) {
    uint2 right[2] = {split(first), split(second)};
    MMA_TF32(small, left, y, right, x);
    MMA_TF32(large, left, x, right, x);
    MMA_TF32(small, left, x, right, y);
}

// If the large products overflow, the small ones may do so with the other sign.
INLINE float joined(float large, float small) { return isinf(large) ? large : large + small; }

// The order of the depth is free. Of every 16 features a work-item takes 4 neighbours, for both
// rows.
typedef float4 Query;
#define QUERY_PIECES 2

INLINE void load_queries(PARAMETERS, Query queries[][QUERY_PIECES], const index *row) {
    FOR_UNROLLED (int n = 0; n < FEATURES / 8; n++) {
        int k = n / 2 * 16 + get_local_id(0) % 4 * 4;
        queries[n / 2][n % 2] = k < features ? LOAD(a, row[n % 2] * a_3 + k, 1, 4) : (float4)0;
    }
}

INLINE void score(PARAMETERS, struct blocks *blocks, float *scores, Query queries[][QUERY_PIECES]) {
    int lane = get_local_id(0) & 31;
    uint block = blocks->keys + KEY_PLACE(lane >> 2, lane & 3);
    float small[BLOCK / 2];
    FOR_UNROLLED (int n = 0; n < BLOCK / 2; n++) scores[n] = small[n] = 0;
    FOR_UNROLLED (int k = 0; k < FEATURES / 16; k++) {
        float4 upper = queries[k][0], lower = queries[k][1];
        uint2 front[4] = {split(upper.x), split(lower.x), split(upper.y), split(lower.y)};
        uint2 back[4] = {split(upper.z), split(lower.z), split(upper.w), split(lower.w)};
        FOR_UNROLLED (int j = 0; j < BLOCK / 8; j++) {
            float4 key = *(local const float4 *)(size_t)(block + KEY_PLACE(8 * j, 4 * k));
            multiply(scores + 4 * j, small + 4 * j, front, key.x, key.y);
            multiply(scores + 4 * j, small + 4 * j, back, key.z, key.w);
        }
    }
    FOR_UNROLLED (int n = 0; n < BLOCK / 2; n++) scores[n] = joined(scores[n], small[n]);
}

// Of every 8 keys a work-item takes the two whose weights it holds.
INLINE void mix_values(PARAMETERS, struct blocks *blocks, float *sums, const float *weights) {
    int lane = get_local_id(0) & 31;
    uint block = blocks->values + VALUE_PLACE((lane & 3) * 2, 0) + (lane >> 2) * 4;
    uint2 pieces[BLOCK / 8][4];
    FOR_UNROLLED (int n = 0; n < BLOCK / 2; n++)
        pieces[n / 4][n % 2 * 2 + n / 2 % 2] = split(weights[n]);
    FOR_UNROLLED (int j = 0; j < HEAD / 8; j++) {
        float large[4] = {0}, small[4] = {0};
        FOR_UNROLLED (int k = 0; k < BLOCK / 8; k++) {
            local const float *value =
                (local const float *)(size_t)(block + VALUE_PLACE(8 * k, 2 * j));
            multiply(large, small, pieces[k], value[0], value[VALUE_PLACE(1, 0) / 4]);
        }
        FOR_UNROLLED (int n = 0; n < 4; n++) sums[4 * j + n] += joined(large[n], small[n]);
    }
}

#include "nvidia/flash_attention.cl"
