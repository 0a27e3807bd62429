// The part of the prelude for CPUs. Only the first `count` lanes of a vector are real; loading
// fills the others with copies of the last real one.
#if LANES == 1
#define DEFINE_ACCESS DEFINE_SCALAR_ACCESS
#else
#define EACH_LANE FOR_UNROLLED (int lane = 0; lane < LANES; lane++)

#define DEFINE_ACCESS(name, Stored, Value, codec)                                                  \
    DEFINE_SCALAR_ACCESS(name, Stored, Value, codec)                                               \
    typedef VECTOR(Stored) __attribute__((aligned(sizeof(Stored)))) unaligned_##name;              \
    INLINE VECTOR(Value) load_##name(global const Stored *at, index stride, int count) {           \
        VECTOR(Stored) bits;                                                                       \
        if (__builtin_expect(stride == 1 && count == LANES, 1))                                    \
            bits = *(global const unaligned_##name *)at;                                           \
        else EACH_LANE bits[lane] = at[min(lane, count - 1) * stride];                             \
        return codec##_decode(LANES, bits);                                                        \
    }                                                                                              \
    INLINE VECTOR(Value) gather_##name(global const Stored *table, VECTOR(long) at) {              \
        VECTOR(Stored) bits;                                                                       \
        EACH_LANE bits[lane] = table[at[lane]];                                                    \
        return codec##_decode(LANES, bits);                                                        \
    }                                                                                              \
    INLINE void store_##name(global Stored *at, index stride, int count, VECTOR(Value) value) {    \
        VECTOR(Stored) bits = codec##_encode(LANES, value);                                        \
        if (__builtin_expect(stride == 1 && count == LANES, 1))                                    \
            *(global unaligned_##name *)at = bits;                                                 \
        else EACH_LANE if (lane < count) at[lane * stride] = bits[lane];                           \
    }

INLINE VECTOR(long) positions(index first, index stride, int count) {
    VECTOR(int) steps;
    EACH_LANE steps[lane] = lane;
    steps = steps < count ? steps : count - 1;
    return first + __builtin_convertvector(steps, VECTOR(long)) * stride;
}

INLINE VECTOR(long) check_indices(global struct job_header *header, uint check, VECTOR(long) at,
                                  VECTOR(long) size) {
    if (!any((at < -size) | (at >= size))) return at < 0 ? at + size : at;
#pragma nounroll
    for (int lane = 0; lane < LANES; lane++)
        at[lane] = check_index(header, check, at[lane], size[lane]);
    return at;
}

#define FILL_SPARE_LANES(Value, vector, filler)                                                    \
    EACH_LANE vector[lane] = lane < count ? vector[lane] : filler

// Combines the lanes of `total` by an expression of a and b.
#define COMBINE_ACROSS(Value, result, total, expression)                                           \
    FOR_UNROLLED (int apart = LANES / 2; apart; apart /= 2) {                                      \
        FOR_UNROLLED (int lane = 0; lane < LANES / 2; lane++) {                                    \
            Value a = total[lane], b = total[lane + apart];                                        \
            if (lane < apart) total[lane] = expression;                                            \
        }                                                                                          \
    }                                                                                              \
    Value result = total[0]
#endif
