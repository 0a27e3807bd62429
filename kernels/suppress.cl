// Greedy selection among the boxes x, best first. A work-item takes a line. Each box that is kept
// strikes out the later ones that it overlaps.
#include "lines.cl"

#define CORNER(i, c) READ(x, line *x_0 + (i)*x_1 + (c)*x_2)
#define BOX(i) (float4)(CORNER(i, 0), CORNER(i, 1), CORNER(i, 2), CORNER(i, 3))

INLINE float area(float2 low, float2 high) {
    return max(high.x - low.x, 0.0f) * max(high.y - low.y, 0.0f);
}

INLINE float intersection_over_union(float4 a, float4 b) {
    float shared = area(max(a.lo, b.lo), min(a.hi, b.hi));
    return shared > 0 ? shared / (area(a.lo, a.hi) + area(b.lo, b.hi) - shared) : 0;
}

kernel void run(KERNEL_PARAMETERS) {
    FIND_LINE(1);
    for (index i = 0; i < length; i++) out[OUT(i)] = ALONG(eligible, i);
    long room = ALONG(limit, 0);
    for (index i = 0; i < length; i++) {
        if (room <= 0) out[OUT(i)] = 0;
        if (!out[OUT(i)]) continue;
        room--;
        for (index j = i + 1; j < length; j++)
            if (out[OUT(j)] && intersection_over_union(BOX(i), BOX(j)) > ALONG(overlap, 0))
                out[OUT(j)] = 0;
    }
}
