// What all kernels for attention share: softmax(scale * a * transpose(keys) + bias) * b, by an
// online softmax that stores no scores. daemon/compiler/ir/attention.h describes the operands, and
// daemon/compiler/templates/fused_attention.h the macros.
#include "common/batches.cl"

// KEY_AT is the offset of key number n in x, which is `keys` or `b`, after MOVE_TO.
#if PAGE
#define MOVE_KEYS(x, batch)                                                                        \
    x += (batch) / batches_2 % batches_1 * x##_1 + (batch) % batches_2 * x##_2
#define MOVE_PAGES(batch) pages += (batch) / batches_2 / batches_1 * pages_0
#define PAGE_OF(n) clamp((index)pages[(uint)(n) / PAGE * pages_1], (index)0, last_page)
#define KEY_AT(x, n) (PAGE_OF(n) * x##_0 + (index)((uint)(n) % PAGE) * x##_3)
#else
#define MOVE_KEYS(x, batch) x += MATRIX(x, batch)
#define MOVE_PAGES(batch)
#define KEY_AT(x, n) ((n)*x##_3)
#endif

#if BIASED
#define MOVE_BIAS(batch) bias += MATRIX(bias, batch)
#define BIAS_AT(row, key) READ(bias, (row)*bias_3 + (key)*bias_4)
#else
#define MOVE_BIAS(batch)
#define BIAS_AT(row, key) 0.0f
#endif

#if RANGED
#define MOVE_RANGES(batch) ranges += MATRIX(ranges, batch)
#else
#define MOVE_RANGES(batch)
#endif

// Moves the operands' pointers to one matrix.
#define MOVE_TO(batch)                                                                             \
    a += MATRIX(a, batch);                                                                         \
    MOVE_KEYS(keys, batch);                                                                        \
    MOVE_KEYS(b, batch);                                                                           \
    MOVE_PAGES(batch);                                                                             \
    MOVE_BIAS(batch);                                                                              \
    MOVE_RANGES(batch)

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
#define IS_EMPTY(total) (ZEROES_EMPTY_ROWS && !((total) > 0))
