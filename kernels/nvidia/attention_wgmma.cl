// Attention in 16 bits, by Hopper's wgmma. See flash_attention.cl.
#include "nvidia/wgmma.cl"

#include "nvidia/attention_16_bits.cl"

// A block is a series of panels, each with 64 elements of every row, under the 128-byte swizzle.
#define PANEL_BYTES (BLOCK * 128)
#define KEY_PLACE(row, chunk) ((chunk) / 8 * PANEL_BYTES + (row)*128 + (((chunk) ^ (row)) & 7) * 16)
#define VALUE_PLACE KEY_PLACE
#define KEY_BYTES (CEIL_DIV(FEATURES, 64) * PANEL_BYTES)
#define VALUE_BYTES (CEIL_DIV(HEAD, 64) * PANEL_BYTES)
#if HEAD < 64
#define PANEL HEAD
#else
#define PANEL 64
#endif
#define ALIGNMENT 1024
#define AFTER_COPIES asm volatile("fence.proxy.async.shared::cta;")
#define TEAM 64
#define RESIDENTS (WIDEST > 128 ? 1 : WIDEST > 64 ? 3 : 4)

#include "nvidia/attention_stages.cl"

// A descriptor counts its address in units of 16 bytes.
INLINE void score(PARAMETERS, struct blocks *blocks, float *scores, Query queries[][QUERY_PIECES]) {
    ulong start = descriptor(blocks->keys, true);
    FOR_UNROLLED (int n = 0; n < BLOCK / 2; n++) asm volatile("" : "=f"(scores[n]));
    BEGIN_PRODUCTS;
    WGMMA_FROM_REGISTERS(BLOCK, scores, queries[0], start, 0, 0);
    FOR_UNROLLED (int k = 1; k < FEATURES / 16; k++)
        WGMMA_FROM_REGISTERS(BLOCK, scores, queries[k], start + KEY_PLACE(0, 2 * k) / 16, 1, 0);
    COMMIT_PRODUCTS;
    AWAIT_PRODUCTS(0);
    PIN(scores, BLOCK / 2);
}

INLINE void mix_values(PARAMETERS, struct blocks *blocks, float *sums, const float *weights) {
    ulong start = descriptor(blocks->values, false);
    uint packed[BLOCK / 16][4];
    FOR_UNROLLED (int k = 0; k < BLOCK / 16; k++) pack_weights(packed[k], weights + 8 * k);
    FOR_UNROLLED (int n = 0; n < BLOCK / 4; n++) asm volatile("" : "+r"(packed[n / 4][n % 4]));
    PIN(sums, HEAD / 2);
    BEGIN_PRODUCTS;
    FOR_UNROLLED (int k = 0; k < BLOCK / 16; k++)
        FOR_UNROLLED (int j = 0; j < HEAD / PANEL; j++)
            WGMMA_FROM_REGISTERS(PANEL, (sums + 32 * j), packed[k],
                                 start + VALUE_PLACE(16 * k, 8 * j) / 16, 1, 1);
    COMMIT_PRODUCTS;
    AWAIT_PRODUCTS(0);
    PIN(sums, HEAD / 2);
}

#include "nvidia/flash_attention.cl"
