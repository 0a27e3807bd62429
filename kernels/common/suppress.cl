// Non-maximum suppression: greedy selection among the boxes x, best first. A work-item takes a
// block of `span` boxes. In each round, the boxes kept in the previous block strike out the later
// boxes that they overlap, and one more block is settled. The result for a settled box is twice the
// number of boxes kept up to it, plus one if it is kept itself.
#include "common/lines.cl"

#define CORNER(i, c) READ(x, line *x_0 + (i)*x_1 + (c)*x_2)
#define BOX(i) (float4)(CORNER(i, 0), CORNER(i, 1), CORNER(i, 2), CORNER(i, 3))

INLINE float area(float2 low, float2 high) {
    return max(high.x - low.x, 0.0f) * max(high.y - low.y, 0.0f);
}

INLINE float intersection_over_union(float4 a, float4 b) {
    float shared = area(max(a.lo, b.lo), min(a.hi, b.hi));
    return shared > 0 ? shared / (area(a.lo, a.hi) + area(b.lo, b.hi) - shared) : 0;
}

#define IS_KEPT(i) (out[OUT(i)] & 1)
#define OVERLAP(i, j) (intersection_over_union(BOX(i), BOX(j)) > ALONG(overlap, 0))

KERNEL {
    FIND_LINE(CEIL_DIV(length, span));
    index first = member * span, end = min(first + span, length), settled = ROUND * span;
    if (first < settled) return;
    for (index i = first; i < end && !settled; i++) out[OUT(i)] = ALONG(eligible, i);
    long kept = settled ? out[OUT(settled - 1)] / 2 : 0, most = ALONG(limit, 0);
    for (index i = max(settled - span, (index)0); i < settled && kept < most; i++)
        for (index j = IS_KEPT(i) ? first : end; j < end; j++)
            if (out[OUT(j)] && OVERLAP(i, j)) out[OUT(j)] = 0;
    for (index i = first; i < end && first == settled; i++) {
        bool keeps = kept < most && out[OUT(i)];
        for (index j = first; j < i && keeps; j++) keeps = !(IS_KEPT(j) && OVERLAP(j, i));
        kept += keeps;
        out[OUT(i)] = 2 * kept + keeps;
    }
}
