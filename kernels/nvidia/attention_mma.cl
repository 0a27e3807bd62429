// Attention in 16 bits, by mma.sync. See flash_attention.cl.
#include "nvidia/tensor_cores.cl"

#include "nvidia/attention_16_bits.cl"

// Rows are padded against bank conflicts.
#define KEY_PLACE(row, chunk) ((row) * (2 * FEATURES + 16) + (chunk)*16)
#define VALUE_PLACE(row, chunk) ((row) * (2 * HEAD + 16) + (chunk)*16)
#define KEY_BYTES KEY_PLACE(BLOCK, 0)
#define VALUE_BYTES VALUE_PLACE(BLOCK, 0)
#define ALIGNMENT 16
#define AFTER_COPIES
#define TEAM 16
#include "nvidia/attention_stages.cl"

INLINE void score(PARAMETERS, struct blocks *blocks, float *scores, Query queries[][QUERY_PIECES]) {
    int lane = get_local_id(0) & 31;
    uint block = blocks->keys + KEY_PLACE((lane & 7) + (lane >> 4) * 8, lane >> 3 & 1);
    FOR_UNROLLED (int n = 0; n < BLOCK / 2; n++) scores[n] = 0;
    FOR_UNROLLED (int k = 0; k < FEATURES / 16; k++)
        FOR_UNROLLED (int j = 0; j < BLOCK / 16; j++) {
            uint key[4];
            LDMATRIX(key, block + KEY_PLACE(16 * j, 2 * k), "");
            MMA((scores + 8 * j), queries[k], key[0], key[1]);
            MMA((scores + 8 * j + 4), queries[k], key[2], key[3]);
        }
}

INLINE void mix_values(PARAMETERS, struct blocks *blocks, float *sums, const float *weights) {
    int lane = get_local_id(0) & 31;
    uint block = blocks->values + VALUE_PLACE(lane & 15, lane >> 4);
    FOR_UNROLLED (int k = 0; k < BLOCK / 16; k++) {
        uint packed[4];
        pack_weights(packed, weights + 8 * k);
        FOR_UNROLLED (int j = 0; j < HEAD / 16; j++) {
            uint value[4];
            LDMATRIX(value, block + VALUE_PLACE(16 * k, 2 * j), ".trans");
            MMA((sums + 8 * j), packed, value[0], value[1]);
            MMA((sums + 8 * j + 4), packed, value[2], value[3]);
        }
    }
}

#include "nvidia/flash_attention.cl"
