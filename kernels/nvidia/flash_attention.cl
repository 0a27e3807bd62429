// Attention on NVIDIA's tensor cores, as in FlashAttention, whatever instructions multiply.
//
// Each warp takes 16 queries, and the work-group passes over its keys BLOCK at a time. The file
// that includes this one defines:
//   TEAM                       the number of queries that are multiplied together
//   BLOCKS_BYTES, ALIGNMENT    the local memory that it needs for keys and values
//   RESIDENTS                  optionally, the work-groups that must fit a multiprocessor
//   start_blocks, await_block  bring those there, with their state in a `struct blocks`
//   load_queries               gives a work-item QUERY_PIECES of type Query for every 16 features
//   score, mix_values          scores = queries * transpose(keys), and sums += weights * values
#include "nvidia/attention_warps.cl"

#define SUMS_BYTES (HEIGHT * SUMS_PITCH * 4)
#define LOCAL_BYTES (BLOCKS_BYTES > SUMS_BYTES ? BLOCKS_BYTES : SUMS_BYTES)

// A product that is rounded, and so is never part of a fused multiply-add.
INLINE float rounded_product(float x, float y) {
    asm("mul.rn.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

// The bias of a work-item's scores, whose first key is `key`.
INLINE void load_bias(PARAMETERS, float *shifts, const index *row, int key) {
#if BIAS_IN_FOURS
    EACH_ROW FOR_UNROLLED (int first = 0; first < BLOCK / 4; first += 4) {
        int at = min(key + KEY_OF_SCORE(first), (int)(depth - 1) & ~3);
        float4 four = LOAD(bias, row[r] * bias_3 + at, 1, 4);
        FOR_UNROLLED (int n = first; n < first + 4; n++, four = four.yzwx) shifts[IN_ROW] = four.x;
    }
#else
    EACH_ROW EACH_IN_ROW(BLOCK) shifts[IN_ROW] =
        BIAS_AT(row[r], min(key + KEY_OF_SCORE(n), (int)depth - 1));
#endif
}

INLINE bool holds_across_warp(bool condition) {
    uint all;
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.all.pred p, p, -1; selp.u32 %0, 1, 0, p;}"
        : "=r"(all)
        : "r"((uint)condition));
    return all;
}

// Turns the scores, which are still to be multiplied by `unit`, into weights.
//
// A row's maximum is allowed to lag behind, so that most blocks need not rescale the sums, and take
// one multiply-add for each score. A large maximum would lose its digits in that, and never lags.
INLINE void weigh(PARAMETERS, float *scores, float unit, float *sums, float *maxima,
                  float *totals) {
    const float lag = 5, large = 64;
    float factor = WEIGHT_FACTOR == 1 ? 1 : WEIGHT_FACTOR / 256; // A weight can be exp(lag).
    float peaks[2], offsets[2];
    bool is_settled = true;
    EACH_ROW {
        float halves[2] = {scores[2 * r], scores[2 * r + 1]};
        EACH_IN_ROW(BLOCK) if (n > 1) halves[n % 2] = fmax(halves[n % 2], scores[IN_ROW]);
        peaks[r] = rounded_product(fmax(halves[0], halves[1]), unit);
        offsets[r] = maxima[r] * -M_LOG2E_F;
        is_settled &= (peaks[r] <= maxima[r] + lag) & (fabs(maxima[r]) <= large);
    }
    if (!holds_across_warp(is_settled)) {
        bool is_small = true;
        EACH_ROW {
            float peak = fmax(peaks[r], NEIGHBOUR(peaks[r], 1));
            peak = fmax(fmax(peak, NEIGHBOUR(peak, 2)), maxima[r]);
            float offset = OFFSET_FOR(peak), rescale = power_of_2((maxima[r] - offset) * M_LOG2E_F);
            EACH_IN_ROW(HEAD) sums[IN_ROW] *= rescale;
            totals[r] *= rescale, maxima[r] = peak, offsets[r] = offset * -M_LOG2E_F;
            is_small &= fabs(offset) <= large;
        }
        if (!holds_across_warp(is_small)) {
            EACH_ROW EACH_IN_ROW(BLOCK) scores[IN_ROW] =
                rounded_product(scores[IN_ROW], unit) - OFFSET_FOR(maxima[r]);
            unit = 1, offsets[0] = offsets[1] = 0;
        }
    }
    unit *= M_LOG2E_F;
    EACH_ROW {
        float added = 0;
        EACH_IN_ROW(BLOCK) {
            scores[IN_ROW] = power_of_2(fma(scores[IN_ROW], unit, offsets[r])) * factor;
            added = n ? added + scores[IN_ROW] : scores[IN_ROW];
        }
        totals[r] += added;
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
#ifdef RESIDENTS
    MAKE_ROOM_FOR(RESIDENTS);
#endif
    local uint4 memory[(LOCAL_BYTES + ALIGNMENT) / 16];
    uint base = ((uint)(size_t)memory + ALIGNMENT - 1) & -ALIGNMENT;
    int lane = get_local_id(0) & 31, top = (get_local_id(0) >> 5) * 16;
    struct band band = find_band(ARGUMENTS);
    MOVE_TO(band.batch);
#if PAGE
    KEEP("+l"(keys));
    KEEP("+l"(b));
#endif

    // Rows past the end repeat the last.
    index row[2];
    int2 own[2];
    EACH_ROW {
        row[r] = min(band.row + top + (lane >> 2) + 8 * r, rows - 1);
        own[r] = range_of(ARGUMENTS, row[r]).xy;
    }
    Query queries[FEATURES / 16][QUERY_PIECES];
    load_queries(ARGUMENTS, queries, row);
    int4 all = union_by_warp(ARGUMENTS, band.row, HEIGHT), team = all;
    if (TEAM < HEIGHT) team = union_by_warp(ARGUMENTS, band.row + top / TEAM * TEAM, TEAM);
    if (BIAS_IN_FOURS) all.x &= ~3;
    all = take_part(ARGUMENTS, &band, all);
    if (band.part >= band.parts) return;
    struct blocks blocks;
    start_blocks(ARGUMENTS, &blocks, base, all.x, all.y);

    // The keys that need no mask for any of the warp's queries.
    int plain_begin = max(own[0].x, own[1].x), plain_end = min(own[0].y, own[1].y);
    if (RANGED) ACROSS_WARP("max", plain_begin);
    if (RANGED) ACROSS_WARP("min", plain_end);

    float sums[HEAD / 2], maxima[2] = {-INFINITY, -INFINITY}, totals[2] = {0, 0};
    FOR_UNROLLED (int n = 0; n < HEAD / 2; n++) sums[n] = 0;
#pragma unroll 1
    for (int first = all.x; first < all.y; first += BLOCK) {
        // A bias that is always read is loaded while the keys are on their way.
        float scores[BLOCK / 2], shifts[BLOCK / 2], unit = scale;
        int key = first + (lane & 3) * 4;
        if (BIASED && !RANGED) load_bias(ARGUMENTS, shifts, row, key);
        await_block(ARGUMENTS, &blocks, first, all.y);
        if (TEAM < HEIGHT && (first >= team.y || first + BLOCK <= team.x)) continue;

        score(ARGUMENTS, &blocks, scores, queries);
        if (BIASED && (!RANGED || team.z)) {
            if (RANGED) load_bias(ARGUMENTS, shifts, row, key);
            FOR_UNROLLED (int n = 0; n < BLOCK / 2; n++)
                scores[n] = WITH_BIAS(scores[n] * scale, shifts[n]);
            unit = 1;
        }
        if (first < plain_begin || first + BLOCK > plain_end) {
            EACH_ROW EACH_IN_ROW(BLOCK) {
                bool is_early = RANGED && KEY_OF_SCORE(n) < own[r].x - key;
                if (is_early | (KEY_OF_SCORE(n) >= own[r].y - key)) scores[IN_ROW] = -INFINITY;
            }
        }
        weigh(ARGUMENTS, scores, unit, sums, maxima, totals);
        mix_values(ARGUMENTS, &blocks, sums, scores);
    }

    barrier(CLK_LOCAL_MEM_FENCE);
    local float *staged = (local float *)memory;
    EACH_ROW {
        totals[r] += NEIGHBOUR(totals[r], 1);
        totals[r] += NEIGHBOUR(totals[r], 2);
        local float2 *line = (local float2 *)(staged + (top + (lane >> 2) + 8 * r) * SUMS_PITCH);
        FOR_UNROLLED (int n = 0; n < HEAD / 8; n++)
            line[4 * n + (lane & 3)] = (float2)(sums[4 * n + 2 * r], sums[4 * n + 2 * r + 1]);
        if (lane % 4 == 0) line[HEAD / 2] = (float2)(maxima[r], totals[r]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    GROUP_STORES finish_band(ARGUMENTS, band, staged);
}
