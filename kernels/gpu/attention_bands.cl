// How a GPU's work-groups share attention, and how they finish it.
//
// A work-group of ITEMS work-items takes a band of HEIGHT queries. With SPLIT, up to `parts`
// work-groups share the keys of a band (flash-decoding). How many do so follows from the ranges,
// which are data. Each leaves its sums in `partials`, and join_parts adds those up in a fixed
// order.
#include "common/attention.cl"

// A row of sums has HEAD columns, and then the greatest of its scores and the total of its weights.
#define SUMS_PITCH (HEAD + 8)
#define EACH_FOUR_SUMS(band)                                                                       \
    for (int i = get_local_id(0), row, column;                                                     \
         row = (uint)i / (HEAD / 4), column = (uint)i % (HEAD / 4) * 4, row < band.count;          \
         i += ITEMS)

struct band {
    index number, batch, row;
    int count;       // Of its queries.
    int part, parts; // This work-group's part of the keys, and the number of parts that have keys.
};

// Under a causal mask the last bands take longest, so they go first. Only so many matrices run
// together that their keys stay in the cache.
INLINE struct band find_band(PARAMETERS) {
    enum { TOGETHER = 32 };
    struct band band;
    band.number = (index)GROUP_ID / (SPLIT ? parts : 1);
    band.part = (index)GROUP_ID % (SPLIT ? parts : 1), band.parts = 1;
    index bands = CEIL_DIV(rows, HEIGHT), first = band.number / (TOGETHER * bands) * TOGETHER;
    index together = min(batches - first, (index)TOGETHER), inside = band.number - first * bands;
    band.batch = first + inside % together;
    band.row = (bands - 1 - inside / together) * HEIGHT;
    band.count = min(rows - band.row, (index)HEIGHT);
    return band;
}

// This work-group's share of `all` keys of the band.
INLINE int4 take_part(PARAMETERS, struct band *band, int4 all) {
#if SPLIT
    int length = max(all.y - all.x, 1);
    int span = max(CEIL_DIV(length, 128 * (int)parts) * 128, LEAST_SPAN);
    band->parts = CEIL_DIV(length, span);
    all.x += band->part * span;
    all.y = min(all.y, all.x + span);
#endif
    return all;
}

// Runs the epilogue on four columns of the result.
INLINE void finish_sums(PARAMETERS, struct band band, int row, int column, float4 sums,
                        float total) {
    float4 means = IS_EMPTY(total) ? (float4)0 : sums * (1 / total);
#if COMPUTES_VECTORS
    if (column < columns) compute(ARGUMENTS, band.batch, band.row + row, column, 4, means);
#else
#pragma unroll 1
    for (int j = column; j < min((index)column + 4, columns); j++, means = means.yzwx)
        compute(ARGUMENTS, band.batch, band.row + row, j, 1, means.x);
#endif
}

#define PARTIAL_ROW(band, part, row)                                                               \
    (partials + ((band.number * parts + (part)) * min(rows, (index)HEIGHT) + (row)) * SUMS_PITCH)

// Finishes the band from its rows of sums, or stores those if the band has further parts.
INLINE void finish_part(PARAMETERS, struct band band, local const float *sums) {
    if (band.part >= band.parts) return;
    EACH_FOUR_SUMS(band) {
        local const float *line = sums + row * SUMS_PITCH;
        float4 four = *(local const float4 *)(line + column);
        if (band.parts == 1) finish_sums(ARGUMENTS, band, row, column, four, line[HEAD + 1]);
#if SPLIT
        if (band.parts == 1) continue;
        global float *partial = PARTIAL_ROW(band, band.part, row);
        *(global float4 *)(partial + column) = four;
        if (column == 0) *(global float2 *)(partial + HEAD) = *(local const float2 *)(line + HEAD);
#endif
    }
}

#if SPLIT
INLINE void join_parts(PARAMETERS, struct band band) {
    EACH_FOUR_SUMS(band) {
        float4 sums = 0;
        float maximum = -INFINITY, total = 0;
#pragma unroll 4
        for (int part = 0; part < band.parts; part++) {
            global const float *partial = PARTIAL_ROW(band, part, row);
            float2 weight = *(global const float2 *)(partial + HEAD);
            float higher = fmax(maximum, weight.x), offset = OFFSET_FOR(higher);
            float rescale = exp(maximum - offset), factor = exp(weight.x - offset);
            sums = sums * rescale + factor * *(global const float4 *)(partial + column);
            total = total * rescale + factor * weight.y;
            maximum = higher;
        }
        finish_sums(ARGUMENTS, band, row, column, sums, total);
    }
}
#endif
