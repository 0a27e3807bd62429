// How a GPU's work-groups share attention, and how they finish it.
//
// A work-group of ITEMS work-items takes a band of HEIGHT queries. Its keys may come in parts,
// whose sums pass through `partials`. How many parts have keys follows from the ranges, which are
// data.
//
// - With SPLIT, up to `parts` work-groups take a part each, to fill the device (flash-decoding).
//   join_parts then adds their sums up in a fixed order.
// - With a LONGEST_SPAN, each round takes one part, so that no work-group runs long.
#include "common/attention.cl"

// A row of sums has HEAD columns, and then the greatest of its scores and the total of its weights.
#define SUMS_PITCH (HEAD + 8)

// A work-item finishes the same four columns of every few rows. That lets the compiler take the
// epilogue's index arithmetic out of the loop.
#define ROWS_AT_ONCE (ITEMS / (HEAD / 4))
#define EACH_FOUR_SUMS(band)                                                                       \
    int column = (uint)get_local_id(0) % (HEAD / 4) * 4, row = (uint)get_local_id(0) / (HEAD / 4); \
    if (row >= ROWS_AT_ONCE || column >= columns) return;                                          \
    for (; row < band.count; row += ROWS_AT_ONCE)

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
    band.number = SPLIT ? QUOTIENT(GROUP_ID, parts) : (index)GROUP_ID;
    band.part = SPLIT ? (index)GROUP_ID - band.number * parts : 0, band.parts = 1;
    index bands = CEIL_DIV(rows, HEIGHT), first = QUOTIENT(band.number, bands), together = 1;
    if (RANGED)
        first = first / TOGETHER * TOGETHER, together = min(batches - first, (index)TOGETHER);
    index inside = band.number - first * bands, earlier = QUOTIENT(inside, together);
    band.batch = first + inside - earlier * together;
    band.row = (bands - 1 - earlier) * HEIGHT;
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
#elif LONGEST_SPAN
    band->part = ROUND, band->parts = CEIL_DIV(max(all.y - all.x, 1), LONGEST_SPAN);
    all.x += band->part * LONGEST_SPAN;
    all.y = min(all.y, all.x + LONGEST_SPAN);
#endif
    return all;
}

// Runs the epilogue on four columns of the result.
INLINE void finish_sums(PARAMETERS, struct band band, int row, int column, float4 sums,
                        float total) {
    float4 means = IS_EMPTY(total) ? (float4)0 : sums * (1 / total);
#if COMPUTES_VECTORS
    compute(ARGUMENTS, band.batch, band.row + row, column, 4, means);
#else
#pragma unroll 1
    for (int j = column; j < min((index)column + 4, columns); j++, means = means.yzwx)
        compute(ARGUMENTS, band.batch, band.row + row, j, 1, means.x);
#endif
}

// Rounds use two parts' memory in turn.
#define PARTIAL_ROW(band, part, row)                                                               \
    (partials +                                                                                    \
     ((band.number * parts + (SPLIT ? part : (part) % 2)) * min(rows, (index)HEIGHT) + (row)) *    \
         SUMS_PITCH)

// Adds a stored row to four sums, whose `weight` is their maximum and their total.
INLINE void add_partial(float4 *sums, float2 *weight, global const float *partial, int column) {
    float2 other = *(global const float2 *)(partial + HEAD);
    float maximum = fmax((*weight).x, other.x), offset = OFFSET_FOR(maximum);
    float rescale = exp((*weight).x - offset), factor = exp(other.x - offset);
    *sums = *sums * rescale + factor * *(global const float4 *)(partial + column);
    *weight = (float2)(maximum, (*weight).y * rescale + factor * other.y);
}

// Finishes the band from its rows of sums, or stores those if the band has further parts.
INLINE void finish_part(PARAMETERS, struct band band, local const float *sums) {
    if (band.part >= band.parts) return;
    EACH_FOUR_SUMS(band) {
        float4 four = *(local const float4 *)(sums + row * SUMS_PITCH + column);
        float2 weight = *(local const float2 *)(sums + row * SUMS_PITCH + HEAD);
#if SPLIT || LONGEST_SPAN
        if (!SPLIT && band.part)
            add_partial(&four, &weight, PARTIAL_ROW(band, band.part - 1, row), column);
        if (band.parts > (SPLIT ? 1 : band.part + 1)) {
            global float *partial = PARTIAL_ROW(band, band.part, row);
            *(global float4 *)(partial + column) = four;
            if (column == 0) *(global float2 *)(partial + HEAD) = weight;
            continue;
        }
#endif
        finish_sums(ARGUMENTS, band, row, column, four, weight.y);
    }
}

#if SPLIT
INLINE void join_parts(PARAMETERS, struct band band) {
    EACH_FOUR_SUMS(band) {
        float4 sums = 0;
        float2 weight = (float2)(-INFINITY, 0);
#pragma unroll 8
        for (int part = 0; part < band.parts; part++)
            add_partial(&sums, &weight, PARTIAL_ROW(band, part, row), column);
        finish_sums(ARGUMENTS, band, row, column, sums, weight.y);
    }
}
#endif
