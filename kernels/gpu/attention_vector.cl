// Attention of few queries, on any GPU.
//
// A work-group passes over its keys ITEMS at a time. First each work-item scores one key for all
// the queries. Then teams of HEAD / 4 work-items share the values, four columns to each.
// A work-item has KEY_LOADS or VALUE_LOADS loads under way at once.
#define BLOCK ITEMS
#include "gpu/attention_portable.cl"

#define TEAMS (4 * ITEMS / HEAD)
#define EACH_ROW FOR_UNROLLED (int i = 0; i < HEIGHT; i++)
#define WEIGHT(row, key) ((local float *)(weights + (row)*WEIGHTS_PITCH))[key]

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local float4 queries[HEIGHT][HEAD / 4], weights[HEIGHT * WEIGHTS_PITCH];
    local float4 shares[TEAMS][HEIGHT][SUMS_PITCH / 4];
    local float peaks[ITEMS], rescales[HEIGHT];
    int item = get_local_id(0), team = item / (HEAD / 4), quad = item % (HEAD / 4);
    struct band band = find_band(ARGUMENTS);
    MOVE_TO(band.batch);
    int4 all = keys_of_round(ARGUMENTS, &band);

    for (int i = team; i < HEIGHT; i += TEAMS)
        queries[i][quad] = FOUR(a, min(band.row + i, rows - 1) * a_3, 4 * quad, features);
    float4 sums[HEIGHT];
    EACH_ROW sums[i] = 0;
    struct softmax softmax = start_softmax(ARGUMENTS, band, all);

    for (int first = all.x; first < all.y; first += BLOCK) {
        barrier(CLK_LOCAL_MEM_FENCE);
        float products[HEIGHT];
        index at = KEY_AT(keys, min(first + item, all.y - 1));
        EACH_ROW products[i] = 0;
#pragma unroll KEY_LOADS
        for (int k = 0; k < FEATURES; k += 4) {
            float4 key = FOUR(keys, at, k, features);
            EACH_ROW products[i] = add_products(products[i], queries[i][k / 4], key);
        }
        EACH_ROW WEIGHT(i, item) = products[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        mask_scores(ARGUMENTS, &softmax, first, all.z, weights, peaks);
        barrier(CLK_LOCAL_MEM_FENCE);
        weigh_scores(ARGUMENTS, &softmax, weights, peaks, rescales);
        barrier(CLK_LOCAL_MEM_FENCE);

        float4 mixed[HEIGHT];
        EACH_ROW mixed[i] = 0;
#pragma unroll VALUE_LOADS
        for (int step = 0; step < BLOCK; step += TEAMS) {
            int n = step + team;
            index from = KEY_AT(b, min(first + n, all.y - 1));
            float4 value = FOUR(b, from, 4 * quad, columns);
            value = first + n < all.y ? value : (float4)0;
            EACH_ROW mixed[i] += WEIGHT(i, n) * value;
        }
        EACH_ROW sums[i] = sums[i] * rescales[i] + mixed[i];
    }

    // The first team's shares become the sums of all.
    EACH_ROW shares[team][i][quad] = sums[i];
    peaks[item] = softmax.total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = team; i < HEIGHT; i += TEAMS)
        for (int other = 1; other < TEAMS; other++) shares[0][i][quad] += shares[other][i][quad];
    end_softmax(&softmax, peaks, (local float *)shares);
    barrier(CLK_LOCAL_MEM_FENCE);
    finish_round(ARGUMENTS, band, (local const float *)shares);
}
