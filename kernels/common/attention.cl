// What all kernels for attention share: softmax(scale * a * transpose(keys) + bias) * b, by an
// online softmax that stores no scores. daemon/compiler/ir/attention.h describes the operands, and
// daemon/compiler/templates/fused_attention.h the macros.

// Division is quicker without a sign.
#define QUOTIENT(x, y) ((index)((unsigned index)(x) / (unsigned index)(y)))
#define MATRIX_OF(x) (place_0 * x##_0 + place_1 * x##_1 + place_2 * x##_2)

// KEY_AT is the offset of key number n in x, which is `keys` or `b`, after MOVE_TO.
#if PAGE
#define MOVE_KEYS(x) x += place_1 * x##_1 + place_2 * x##_2
#define MOVE_PAGES pages += place_0 * pages_0
#define PAGE_OF(n) clamp((index)pages[QUOTIENT(n, PAGE) * pages_1], (index)0, last_page)
#define KEY_AT(x, n) (PAGE_OF(n) * x##_0 + (index)((uint)(n) % PAGE) * x##_3)
#else
#define MOVE_KEYS(x) x += MATRIX_OF(x)
#define MOVE_PAGES
#define KEY_AT(x, n) ((n)*x##_3)
#endif

#if BIASED
#define MOVE_BIAS bias += MATRIX_OF(bias)
#define BIAS_AT(row, key) READ(bias, (row)*bias_3 + (key)*bias_4)
#else
#define MOVE_BIAS
#define BIAS_AT(row, key) 0.0f
#endif

// A bias that is a mask replaces the score, which may be infinite or NaN.
#define WITH_BIAS(score, shift) ((shift) <= HIGHEST_MASK ? (shift) : (score) + (shift))

#if RANGED
#define MOVE_RANGES ranges += MATRIX_OF(ranges)
#else
#define MOVE_RANGES
#endif

// Moves the operands' pointers to matrix number `batch`.
#define MOVE_TO(batch)                                                                             \
    index outer = QUOTIENT(batch, batches_2), place_0 = QUOTIENT(outer, batches_1);                \
    index place_1 = outer - place_0 * batches_1, place_2 = (batch)-outer * batches_2;              \
    a += MATRIX_OF(a);                                                                             \
    MOVE_KEYS(keys);                                                                               \
    MOVE_KEYS(b);                                                                                  \
    MOVE_PAGES;                                                                                    \
    MOVE_BIAS;                                                                                     \
    MOVE_RANGES

// The keys that a query sees: from x to just before y. z is whether the bias must be read for them.
// An empty range begins at the depth and ends at 0, so that it widens no union.
INLINE int4 range_of(PARAMETERS, index row) {
#if RANGED
    long bits = ranges[row * ranges_3];
    int begin = bits & 0x7FFFFFFF, end = min((int)(bits >> 32), (int)depth);
    return begin < end ? (int4)(begin, end, BIASED && (int)bits >= 0, 0) : (int4)(depth, 0, 0, 0);
#else
    return (int4)(0, depth, BIASED, 0);
#endif
}

// The range of the keys that any of `count` queries sees.
INLINE int4 union_of_ranges(PARAMETERS, index first, int count) {
    int4 all = range_of(ARGUMENTS, first);
    for (int i = 1; RANGED && i < count; i++) {
        int4 range = range_of(ARGUMENTS, first + i);
        all = (int4)(min(all.x, range.x), max(all.y, range.y), all.z | range.z, 0);
    }
    return all;
}

// What is taken off a row's scores before they are exponentiated, given the greatest so far.
#define OFFSET_FOR(maximum) ((maximum) == -INFINITY ? 0.0f : (maximum))
#define IS_EMPTY(total) (ZEROES_NANS ? !((total) > 0) : ZEROES_EMPTY_ROWS && (total) == 0)
