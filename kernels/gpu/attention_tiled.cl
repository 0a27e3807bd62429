// Attention of many queries on any GPU, as in FlashAttention.
//
// A work-group passes over its keys BLOCK at a time. Its work-items stand in 8 lines of 16. Each
// holds the scores of TALL queries and 4 keys, and the sums of those queries for every 16th pair of
// columns. Queries, keys and values pass through local memory in pieces, so that 32 KiB suffice for
// any head.
#define BLOCK 64
#include "gpu/attention_portable.cl"

#define TALL (HEIGHT / 8)
#define PAIRS (HEAD / 32)
#define VALUES_AT_ONCE (HEAD <= 64 ? 32 : HEAD <= 128 ? 16 : 8)
#define EACH_ROW FOR_UNROLLED (int i = 0; i < TALL; i++)
#define EACH_KEY FOR_UNROLLED (int n = 0; n < 4; n++)
#define EACH_PAIR FOR_UNROLLED (int j = 0; j < PAIRS; j++)
#define ROW(i) (y + 8 * (i))

// Local memory, in units of four floats. The weights take the place of the queries and keys, and at
// the end the sums take the place of all. Rows are padded against bank conflicts.
#define PIECE_PITCH 9 // For 32 features.
#define VALUES_START ((HEIGHT + BLOCK) * PIECE_PITCH)
#define VALUES_END (VALUES_START + VALUES_AT_ONCE * HEAD / 4)
#define SUMS_END (HEIGHT * SUMS_PITCH / 4)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local float4 memory[VALUES_END > SUMS_END ? VALUES_END : SUMS_END];
    local float peaks[ITEMS], rescales[HEIGHT];
    local float4 *queries = memory, *block = memory + HEIGHT * PIECE_PITCH;
    local float4 *weights = memory, *values = memory + VALUES_START;
    int item = get_local_id(0), x = item % 16, y = item / 16;
    struct band band = find_band(ARGUMENTS);
    MOVE_TO(band.batch);
    int4 all = keys_of_round(ARGUMENTS, &band);

    float2 sums[TALL][PAIRS];
    EACH_ROW EACH_PAIR sums[i][j] = 0;
    struct softmax softmax = start_softmax(ARGUMENTS, band, all);

    for (int first = all.x; first < all.y; first += BLOCK) {
        float scores[TALL][4];
        EACH_ROW EACH_KEY scores[i][n] = 0;
#pragma unroll 1
        for (int start = 0; start < FEATURES; start += 32) {
            int line = item / 8, k = start + item % 8 * 4;
            FOR_UNROLLED (int i = 0; i < HEIGHT; i += ITEMS / 8)
                if (i + line < HEIGHT)
                    queries[(i + line) * PIECE_PITCH + item % 8] =
                        FOUR(a, min(band.row + i + line, rows - 1) * a_3, k, features);
            FOR_UNROLLED (int n = 0; n < BLOCK; n += ITEMS / 8) {
                index at = KEY_AT(keys, min(first + n + line, all.y - 1));
                block[(n + line) * PIECE_PITCH + item % 8] = FOUR(keys, at, k, features);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
            for (int quad = 0; quad < 8; quad++) {
                float4 key[4];
                EACH_KEY key[n] = block[(x + 16 * n) * PIECE_PITCH + quad];
                EACH_ROW {
                    float4 query = queries[ROW(i) * PIECE_PITCH + quad];
                    EACH_KEY scores[i][n] = add_products(scores[i][n], query, key[n]);
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }

        EACH_ROW EACH_KEY((local float *)(weights + ROW(i) * WEIGHTS_PITCH))[x + 16 * n] =
            scores[i][n];
        barrier(CLK_LOCAL_MEM_FENCE);
        mask_scores(ARGUMENTS, &softmax, first, all.z, weights, peaks);
        barrier(CLK_LOCAL_MEM_FENCE);
        weigh_scores(ARGUMENTS, &softmax, weights, peaks, rescales);
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_ROW EACH_PAIR sums[i][j] *= rescales[ROW(i)];

#pragma unroll 1
        for (int start = 0; start < BLOCK; start += VALUES_AT_ONCE) {
            FOR_UNROLLED (int done = 0; done < VALUES_AT_ONCE * HEAD / 4; done += ITEMS) {
                int at = done + item, key = first + start + at / (HEAD / 4);
                index from = KEY_AT(b, min(key, all.y - 1));
                if (at < VALUES_AT_ONCE * HEAD / 4)
                    values[at] = FOUR(b, from, at % (HEAD / 4) * 4, key < all.y ? columns : 0);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
            for (int quad = 0; quad < VALUES_AT_ONCE / 4; quad++) {
                float4 weight[TALL];
                EACH_ROW weight[i] = weights[ROW(i) * WEIGHTS_PITCH + start / 4 + quad];
                EACH_PAIR {
                    float2 value[4];
                    EACH_KEY value[n] =
                        ((local float2 *)values)[(4 * quad + n) * (HEAD / 2) + x + 16 * j];
                    EACH_ROW sums[i][j] = sums[i][j] + weight[i].x * value[0] +
                                          weight[i].y * value[1] + weight[i].z * value[2] +
                                          weight[i].w * value[3];
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }

    local float *staged = (local float *)memory;
    EACH_ROW EACH_PAIR((local float2 *)(staged + ROW(i) * SUMS_PITCH))[x + 16 * j] = sums[i][j];
    peaks[item] = softmax.total;
    barrier(CLK_LOCAL_MEM_FENCE);
    end_softmax(&softmax, peaks, staged);
    barrier(CLK_LOCAL_MEM_FENCE);
    finish_round(ARGUMENTS, band, staged);
}
