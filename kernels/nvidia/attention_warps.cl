// What all of NVIDIA's kernels for attention share. It follows gpu/attention_bands.cl.
#include "nvidia/last_arrival.cl"

// Work-groups hide each other's waits, and a few registers too many would leave room for one less.
// See daemon/device/build.c.
#define WIDEST (FEATURES > HEAD ? FEATURES : HEAD)
#define MAKE_ROOM_FOR(residents) asm volatile("// resident work-groups: %0" ::"n"(residents))

// Four neighbouring lanes share a row.
#define NEIGHBOUR(x, apart) as_float(shuffle_xor(as_uint(x), apart))
#define ACROSS_WARP(operation, x) asm volatile("redux.sync." operation ".s32 %0, %0, -1;" : "+r"(x))

INLINE float power_of_2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// As union_of_ranges, by all lanes of a warp, for up to `most` queries.
INLINE int4 union_by_warp(PARAMETERS, index first, int most) {
    int begin = depth, end = 0, biased = 0;
    if (!RANGED) return first < rows ? range_of(ARGUMENTS, 0) : (int4)(begin, end, biased, 0);
    FOR_UNROLLED (int i = 0; i < most; i += 32) {
        index row = first + i + (get_local_id(0) & (min(most, 32) - 1));
        int4 range = range_of(ARGUMENTS, min(row, rows - 1));
        if (row < rows) begin = min(begin, range.x), end = max(end, range.y), biased |= range.z;
    }
    ACROSS_WARP("min", begin);
    ACROSS_WARP("max", end);
    if (BIASED) ACROSS_WARP("max", biased);
    return (int4)(begin, end, biased, 0);
}

// Finishes this work-group's part from its rows of sums, and joins all parts if it is the last.
INLINE void finish_band(PARAMETERS, struct band band, local float *sums) {
    finish_part(ARGUMENTS, band, sums);
#if SPLIT
    if (band.parts > 1 && arrives_last(counters + band.number, band.parts, (local uint *)sums))
        join_parts(ARGUMENTS, band);
#endif
}
