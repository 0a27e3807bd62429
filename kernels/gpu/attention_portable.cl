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

// The online softmax of a block of BLOCK keys, whose products with the queries are in local memory.
// SHARERS work-items take each row. Rows are padded against bank conflicts.
#define SHARERS (ITEMS / HEIGHT < 16 ? ITEMS / HEIGHT : 16)
#define WEIGHTS_PITCH (BLOCK / 4 + 1)
#define OWN_ROW ((int)get_local_id(0) % HEIGHT)
#define OWN_SHARE ((int)get_local_id(0) / HEIGHT)
#ifndef SOFTMAX_LOOP
#define SOFTMAX_LOOP for // The compiler may unroll it, unless registers are few.
#endif
#define EACH_OWN_QUAD                                                                              \
    SOFTMAX_LOOP(int quad = OWN_SHARE; quad < (OWN_SHARE < SHARERS ? BLOCK / 4 : 0);               \
                 quad += SHARERS)

// A work-item's state of its row. Its total is that of its own share of the weights.
struct softmax {
    index row;
    int begin, end;
    float maximum, total;
};

INLINE struct softmax start_softmax(PARAMETERS, struct band band, int4 all) {
    index row = min(band.row + OWN_ROW, rows - 1);
    int4 range = range_of(ARGUMENTS, row);
    struct softmax softmax = {row, range.x, min(range.y, all.y), -INFINITY, 0};
    return softmax;
}

// Makes scores of the products, and leaves the greatest of each share in `peaks`.
INLINE void mask_scores(PARAMETERS, const struct softmax *softmax, int first, bool biased,
                        local float4 *scores, local float *peaks) {
    float4 peak = -INFINITY;
    EACH_OWN_QUAD {
        int4 key = first + 4 * quad + (int4)(0, 1, 2, 3);
        float4 score = scores[OWN_ROW * WEIGHTS_PITCH + quad] * scale;
        if (BIASED && biased) {
            int4 at = min(key, (int)depth - 1);
            float4 shift = (float4)(BIAS_AT(softmax->row, at.x), BIAS_AT(softmax->row, at.y),
                                    BIAS_AT(softmax->row, at.z), BIAS_AT(softmax->row, at.w));
            score = WITH_BIAS(score, shift);
        }
        score = select(score, (float4)-INFINITY, (key < softmax->begin) | (key >= softmax->end));
        scores[OWN_ROW * WEIGHTS_PITCH + quad] = score;
        peak = fmax(peak, score);
    }
    peaks[get_local_id(0)] = fmax(fmax(peak.x, peak.y), fmax(peak.z, peak.w));
}

// Makes weights of the scores, and leaves in `rescales` the factors by which the rows' sums shrink.
INLINE void weigh_scores(PARAMETERS, struct softmax *softmax, local float4 *scores,
                         local const float *peaks, local float *rescales) {
    float maximum = softmax->maximum;
    FOR_UNROLLED (int i = 0; i < SHARERS; i++) maximum = fmax(maximum, peaks[i * HEIGHT + OWN_ROW]);
    float offset = OFFSET_FOR(maximum), rescale = exp(softmax->maximum - offset);
    float4 total = 0;
    EACH_OWN_QUAD {
        local float4 *four = scores + OWN_ROW * WEIGHTS_PITCH + quad;
        total += *four = exp(*four - offset) * WEIGHT_FACTOR;
    }
    softmax->maximum = maximum;
    softmax->total = softmax->total * rescale + (total.x + total.y + total.z + total.w);
    if (OWN_SHARE == 0) rescales[OWN_ROW] = rescale;
}

// Ends each row of `sums` with its maximum and its total, given all work-items' `totals`.
INLINE void end_softmax(const struct softmax *softmax, local const float *totals,
                        local float *sums) {
    float total = 0;
    FOR_UNROLLED (int i = 0; i < SHARERS; i++) total += totals[i * HEIGHT + OWN_ROW];
    if (OWN_SHARE == 0)
        *(local float2 *)(sums + OWN_ROW * SUMS_PITCH + HEAD) = (float2)(softmax->maximum, total);
}
