// Attention of few queries, on any GPU.
//
// A work-group passes over its keys ITEMS at a time. First each work-item scores one key for all
// the queries. Then teams of HEAD / 4 work-items share the values, four columns to each.
#include "gpu/attention_portable.cl"

#define TEAMS (4 * ITEMS / HEAD)
#define EACH_ROW FOR_UNROLLED (int i = 0; i < HEIGHT; i++)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local float4 queries[HEIGHT][HEAD / 4], peaks[HEIGHT][4], shares[TEAMS][HEIGHT][SUMS_PITCH / 4];
    local float weights[HEIGHT][ITEMS];
    int item = get_local_id(0), team = item / (HEAD / 4), quad = item % (HEAD / 4);
    struct band band = find_band(ARGUMENTS);
    MOVE_TO(band.batch);
    int4 all = keys_of_round(ARGUMENTS, &band);

    for (int i = team; i < HEIGHT; i += TEAMS)
        queries[i][quad] = FOUR(a, min(band.row + i, rows - 1) * a_3, 4 * quad, features);
    int2 own[HEIGHT];
    float4 sums[HEIGHT];
    float maxima[HEIGHT], totals[HEIGHT];
    EACH_ROW {
        own[i] = range_of(ARGUMENTS, min(band.row + i, rows - 1)).xy;
        sums[i] = 0, maxima[i] = -INFINITY, totals[i] = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int first = all.x; first < all.y; first += ITEMS) {
        float scores[HEIGHT], rescales[HEIGHT];
        index at = KEY_AT(keys, min(first + item, all.y - 1));
        EACH_ROW scores[i] = 0;
#pragma unroll 8
        for (int k = 0; k < FEATURES; k += 4) {
            float4 key = FOUR(keys, at, k, features);
            EACH_ROW scores[i] = add_products(scores[i], queries[i][k / 4], key);
        }
        EACH_ROW weights[i][item] = scores[i] = masked_score(
            ARGUMENTS, scores[i], min(band.row + i, rows - 1), first + item, own[i], all);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = item / 16; i < HEIGHT; i += ITEMS / 16) {
            float peak = -INFINITY;
            FOR_UNROLLED (int n = 0; n < ITEMS; n += 16)
                peak = fmax(peak, weights[i][n + item % 16]);
            ((local float *)peaks[i])[item % 16] = peak;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_ROW {
            float maximum = fmax(maxima[i], greatest(peaks[i])), offset = OFFSET_FOR(maximum);
            rescales[i] = exp(maxima[i] - offset);
            maxima[i] = maximum;
            weights[i][item] = exp(scores[i] - offset);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        float4 mixed[HEIGHT];
        float added[HEIGHT];
        EACH_ROW mixed[i] = 0, added[i] = 0;
#pragma unroll 8
        for (int n = team; n < min(all.y - first, ITEMS); n += TEAMS) {
            index from = KEY_AT(b, first + n);
            float4 value = FOUR(b, from, 4 * quad, columns);
            EACH_ROW mixed[i] += weights[i][n] * value, added[i] += weights[i][n];
        }
        EACH_ROW {
            sums[i] = sums[i] * rescales[i] + mixed[i];
            totals[i] = totals[i] * rescales[i] + added[i];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // The first team's shares become the sums of all.
    EACH_ROW {
        shares[team][i][quad] = sums[i];
        if (quad == 0) shares[team][i][HEAD / 4] = (float4)(team ? 0 : maxima[i], totals[i], 0, 0);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int at = item; at < HEIGHT * (HEAD / 4 + 1); at += ITEMS) {
        int i = at / (HEAD / 4 + 1), j = at % (HEAD / 4 + 1);
        for (int other = 1; other < TEAMS; other++) shares[0][i][j] += shares[other][i][j];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    finish_round(ARGUMENTS, band, (local const float *)shares);
}
