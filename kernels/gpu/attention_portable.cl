// What the kernels for attention in OpenCL C 1.2 share.
#include "gpu/attention_bands.cl"

// Elements k to k + 3 of the row at `at` in x, with zeros from `length` on.
#if ALIGNED
#define FOUR(x, at, k, length) ((k) < (length) ? LOAD(x, (at) + (k), 1, 4) : (float4)0)
#else
#define ONE(x, at, k, length) ((k) < (length) ? READ(x, (at) + (k)*x##_4) : 0.0f)
#define FOUR(x, at, k, length)                                                                     \
    (float4)(ONE(x, at, k, length), ONE(x, at, (k) + 1, length), ONE(x, at, (k) + 2, length),      \
             ONE(x, at, (k) + 3, length))
#endif

// OpenCL 1.2 orders no memory between the work-groups of a launch, so a second round joins the
// parts. A work-group that has no keys still passes every barrier, as PoCL miscompiles an early
// return.
INLINE int4 keys_of_round(PARAMETERS, struct band *band) {
    int4 all = take_part(ARGUMENTS, band, union_of_ranges(ARGUMENTS, band->row, band->count));
    if (SPLIT && ROUND) all.y = 0;
    return all;
}

INLINE void finish_round(PARAMETERS, struct band band, local const float *sums) {
    if (!SPLIT || !ROUND) finish_part(ARGUMENTS, band, sums);
#if SPLIT
    else if (band.part == 0 && band.parts > 1) join_parts(ARGUMENTS, band);
#endif
}

INLINE float add_products(float sum, float4 x, float4 y) {
    return sum + x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w;
}

// The greatest of 16 numbers.
INLINE float greatest(local const float4 *numbers) {
    float4 four = fmax(fmax(numbers[0], numbers[1]), fmax(numbers[2], numbers[3]));
    return fmax(fmax(four.x, four.y), fmax(four.z, four.w));
}

// The score of a query and a key, from their product. `all` is the work-group's range of keys.
INLINE float masked_score(PARAMETERS, float product, index row, int key, int2 range, int4 all) {
    if (key < range.x || key >= min(range.y, all.y)) return -INFINITY;
    return product * scale + (all.z ? BIAS_AT(row, key) : 0);
}
