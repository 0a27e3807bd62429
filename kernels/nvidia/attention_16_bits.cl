// The left operands of attention's two products in 16 bits, in the registers that tensor cores
// read.
#include "nvidia/attention_fragments.cl"

typedef uint Query;
#define QUERY_PIECES 4

INLINE void load_queries(PARAMETERS, Query queries[][QUERY_PIECES], const index *row) {
    FOR_UNROLLED (int n = 0; n < FEATURES / 4; n++) {
        int k = n / 2 * 8 + get_local_id(0) % 4 * 2;
        queries[n / 4][n % 4] = k < features ? *(global const uint *)(a + row[n % 2] * a_3 + k) : 0;
    }
}

// Rounds the weights of 16 keys.
INLINE void pack_weights(uint *packed, const float *weights) {
    FOR_UNROLLED (int n = 0; n < 4; n++)
        asm("cvt.rn." OPERAND "x2.f32 %0, %1, %2;"
            : "=r"(packed[n])
            : "f"(weights[2 * n + 1]), "f"(weights[2 * n]));
}
