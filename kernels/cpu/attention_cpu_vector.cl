// Attention of few queries on a CPU.
//
// A work-item takes one query, and passes over the keys BLOCK at a time. Its vectors run along the
// features, of which queries, keys and values have HEAD.
#include "cpu/attention_weights.cl"

#define BLOCK 64
#define EACH_VECTOR FOR_UNROLLED (int v = 0; v < HEAD / LANES; v++)

KERNEL {
    UNPACK_PARAMETERS
    index batch = GLOBAL_ID / rows, row = GLOBAL_ID % rows;
    MOVE_TO(batch);
    int4 range = range_of(ARGUMENTS, row);

    Real query[HEAD / LANES], sums[HEAD / LANES], totals = 0;
    EACH_VECTOR query[v] = LOAD(a, row * a_3 + v * LANES, 1, LANES), sums[v] = 0;
    float maximum = -INFINITY;
    for (index first = range.x; first < range.y; first += BLOCK) {
        int length = min(range.y - first, (index)BLOCK);
        Real scores[BLOCK / LANES];
        for (int i = 0; i < BLOCK / LANES; i++) scores[i] = -INFINITY;
        float before = maximum;
#pragma nounroll
        for (int n = 0; n < length; n++) {
            index at = KEY_AT(keys, first + n);
            Real products = 0;
            EACH_VECTOR products += query[v] * LOAD(keys, at + v * LANES, 1, LANES);
            COMBINE_ACROSS(float, score, products, a + b);
            float shift = range.z ? BIAS_AT(row, first + n) : 0;
            score = WITH_BIAS(score * scale, shift);
            ((float *)scores)[n] = score;
            maximum = score > maximum ? score : maximum;
        }

        float offset = OFFSET_FOR(maximum);
        Real rescale = vector_exp((Real)(before - offset)), total = 0, mixed[HEAD / LANES];
#pragma nounroll
        for (int i = 0; i < CEIL_DIV(length, LANES); i++)
            total += scores[i] = weights_of(scores[i] - offset, WEIGHT_FACTOR);
        totals = totals * rescale + total;

        EACH_VECTOR mixed[v] = 0;
#pragma nounroll
        for (int n = 0; n < length; n++) {
            index at = KEY_AT(b, first + n);
            EACH_VECTOR mixed[v] += ((float *)scores)[n] * LOAD(b, at + v * LANES, 1, LANES);
        }
        EACH_VECTOR sums[v] = sums[v] * rescale + mixed[v];
    }

    COMBINE_ACROSS(float, total, totals, a + b);
    Real means[HEAD / LANES];
    EACH_VECTOR means[v] = IS_EMPTY(total) ? (Real)0 : sums[v] / total;
#pragma nounroll
    for (int j = 0; j < HEAD; j += COMPUTES_VECTORS ? LANES : 1)
#if COMPUTES_VECTORS
        compute(ARGUMENTS, batch, row, j, LANES, means[j / LANES]);
#else
        compute(ARGUMENTS, batch, row, j, 1, ((float *)means)[j]);
#endif
}
