// softmax(scale * a * transpose(keys) + bias) * b on NVIDIA's tensor cores, without storing scores.
//
// A work-group takes 64 queries, 16 to a warp, and passes over the keys 64 at a time. It keeps each
// row's largest score so far, and rescales its sums whenever that rises. Rows of queries, keys and
// values hold up to HEAD elements.
#include "nvidia/tensor_cores.cl"

#define BLOCK 64
#define ROW_BYTES (2 * HEAD + 16)

// Starts copying BLOCK rows of x to local memory, with zeros past `lines` rows and `length`
// columns.
INLINE void fetch(uint to, global const ushort *x, index stride, index lines, index length) {
    FOR_UNROLLED (int n = 0; n < BLOCK * HEAD / 8; n += 128) {
        int row = (n + (int)get_local_id(0)) / (HEAD / 8), k = get_local_id(0) % (HEAD / 8) * 8;
        copy16(to + row * ROW_BYTES + 2 * k, x, row * stride + k, row < lines && k < length);
    }
    COMMIT_COPIES;
}

INLINE uint pack_pair(float low, float high) {
    uint bits;
    asm("cvt.rn." OPERAND "x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

INLINE float fast_exp(float x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * M_LOG2E_F));
    return x;
}

// Four neighbouring lanes share a row.
#define NEIGHBOUR(x, apart) as_float(shuffle_xor(as_uint(x), apart))

kernel __attribute__((reqd_work_group_size(128, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local uint4 memory[2 * BLOCK * ROW_BYTES / 16];
    uint key_tile = (uint)(size_t)memory, value_tile = key_tile + BLOCK * ROW_BYTES;
    int warp = get_local_id(0) >> 5, lane = get_local_id(0) & 31;
    struct tile tile = find_tile(rows, columns, BLOCK, HEAD);
    keys += MATRIX(keys, tile.batch);
    b += MATRIX(b, tile.batch);

    // The queries pass through the values' tile on their way to registers.
    fetch(value_tile, a + MATRIX(a, tile.batch) + tile.row * a_3, a_3, rows - tile.row, features);
    fetch(key_tile, keys, keys_3, depth, features);
    AWAIT_COPIES(1);
    barrier(CLK_LOCAL_MEM_FENCE);
    uint queries[HEAD / 16][4];
    FOR_UNROLLED (int k = 0; k < HEAD / 16; k++)
        LDMATRIX(queries[k],
                 value_tile + (warp * 16 + (lane & 15)) * ROW_BYTES + k * 32 + (lane >> 4) * 16,
                 "");

    // A lane holds parts of two rows, eight apart: elements 0 and 1, and 2 and 3, of each fragment.
    float sums[HEAD / 8][4] = {0}, maxima[2] = {-INFINITY, -INFINITY}, totals[2] = {0, 0};
    for (index first = 0; first < depth; first += BLOCK) {
        float shifts[BLOCK / 8][4], scores[BLOCK / 8][4] = {0};
        FOR_UNROLLED (int n = 0; n < BLOCK / 2; n++) {
            index key = first + n / 4 * 8 + (lane & 3) * 2 + n % 2;
#if BIASED
            index row = min(tile.row + warp * 16 + (lane >> 2) + n / 2 % 2 * 8, rows - 1);
            float shift =
                READ(bias, MATRIX(bias, tile.batch) + row * bias_3 + min(key, depth - 1) * bias_4);
#else
            float shift = 0;
#endif
            shifts[n / 4][n % 4] = key < depth ? shift : -INFINITY;
        }
        AWAIT_COPIES(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        fetch(value_tile, b + first * b_3, b_3, depth - first, columns);
        FOR_UNROLLED (int j = 0; j < BLOCK / 16; j++)
            FOR_UNROLLED (int k = 0; k < HEAD / 16; k++) {
                uint key[4];
                int row = j * 16 + (lane & 7) + (lane >> 4) * 8;
                LDMATRIX(key, key_tile + row * ROW_BYTES + k * 32 + (lane >> 3 & 1) * 16, "");
                MMA(scores[2 * j], queries[k], key[0], key[1]);
                MMA(scores[2 * j + 1], queries[k], key[2], key[3]);
            }
        AWAIT_COPIES(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (first + BLOCK < depth)
            fetch(key_tile, keys + (first + BLOCK) * keys_3, keys_3, depth - first - BLOCK,
                  features);

        FOR_UNROLLED (int r = 0; r < 2; r++) {
            float maximum = maxima[r];
            FOR_UNROLLED (int n = 0; n < BLOCK / 4; n++) {
                int j = n / 2, e = 2 * r + n % 2;
                scores[j][e] = scores[j][e] * scale + shifts[j][e];
                maximum = fmax(maximum, scores[j][e]);
            }
            maximum = fmax(maximum, NEIGHBOUR(maximum, 1));
            maximum = fmax(maximum, NEIGHBOUR(maximum, 2));
            float offset = maximum == -INFINITY ? 0 : maximum,
                  rescale = fast_exp(maxima[r] - offset);
            maxima[r] = maximum;
            totals[r] *= rescale;
            FOR_UNROLLED (int n = 0; n < HEAD / 4; n++) sums[n / 2][2 * r + n % 2] *= rescale;
            FOR_UNROLLED (int n = 0; n < BLOCK / 4; n++) {
                int j = n / 2, e = 2 * r + n % 2;
                scores[j][e] = fast_exp(scores[j][e] - offset);
                totals[r] += scores[j][e];
            }
        }
        FOR_UNROLLED (int k = 0; k < BLOCK / 16; k++) {
            uint weights[4];
            FOR_UNROLLED (int n = 0; n < 4; n++)
                weights[n] = pack_pair(scores[2 * k + n / 2][n % 2 * 2],
                                       scores[2 * k + n / 2][n % 2 * 2 + 1]);
            FOR_UNROLLED (int j = 0; j < HEAD / 16; j++) {
                uint value[4];
                LDMATRIX(value,
                         value_tile + (k * 16 + (lane & 15)) * ROW_BYTES + j * 32 +
                             (lane >> 4) * 16,
                         ".trans");
                MMA(sums[2 * j], weights, value[0], value[1]);
                MMA(sums[2 * j + 1], weights, value[2], value[3]);
            }
        }
    }

    barrier(CLK_LOCAL_MEM_FENCE);
    local float *staged = (local float *)memory;
    FOR_UNROLLED (int r = 0; r < 2; r++) {
        totals[r] += NEIGHBOUR(totals[r], 1);
        totals[r] += NEIGHBOUR(totals[r], 2);
        bool empty = ZEROES_EMPTY_ROWS && !(totals[r] > 0);
        float share = 1 / totals[r];
        local float *mine =
            staged + (warp * 16 + (lane >> 2) + 8 * r) * PITCH(HEAD) + (lane & 3) * 2;
        FOR_UNROLLED (int j = 0; j < HEAD / 8; j++)
            *(local float2 *)(mine + j * 8) =
                empty ? (float2)0 : (float2)(sums[j][2 * r], sums[j][2 * r + 1]) * share;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    finish_tile(ARGUMENTS, tile, staged, BLOCK, HEAD, 128);
}
