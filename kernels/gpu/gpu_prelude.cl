// The part of the prelude for GPUs. Vectors have four lanes, and are used only where the generator
// has found that every one is whole and aligned.
#if LANES == 1
#define DEFINE_ACCESS DEFINE_SCALAR_ACCESS
#define COMBINE_LANES(Value, result, total, expression) Value result = total
#else
#define COMBINE_LANES(Value, result, total, expression)                                            \
    Value result = total.x;                                                                        \
    FOR_UNROLLED (int lane = 1; lane < 4; lane++) {                                                \
        Value a = result, b = lane == 1 ? total.y : lane == 2 ? total.z : total.w;                 \
        result = expression;                                                                       \
    }

#define DEFINE_ACCESS(name, Stored, Value, codec)                                                  \
    DEFINE_SCALAR_ACCESS(name, Stored, Value, codec)                                               \
    INLINE Value##4 load_##name(global const Stored *at, index stride, int count) {                \
        Stored##4 bits;                                                                            \
        if (stride == 1) bits = *(global const Stored##4 *)at;                                     \
        else bits = (Stored##4)(at[0], at[stride], at[2 * stride], at[3 * stride]);                \
        return codec##_decode(4, bits);                                                            \
    }                                                                                              \
    INLINE Value##4 gather_##name(global const Stored *table, long4 at) {                          \
        Stored##4 bits = (Stored##4)(table[at.x], table[at.y], table[at.z], table[at.w]);          \
        return codec##_decode(4, bits);                                                            \
    }                                                                                              \
    INLINE void store_##name(global Stored *at, index stride, int count, Value##4 value) {         \
        Stored##4 bits = codec##_encode(4, value);                                                 \
        if (stride == 1) *(global Stored##4 *)at = bits;                                           \
        else                                                                                       \
            at[0] = bits.x, at[stride] = bits.y, at[2 * stride] = bits.z, at[3 * stride] = bits.w; \
    }

INLINE long4 positions(index first, index stride, int count) {
    return (long4)(first, first + stride, first + 2 * stride, first + 3 * stride);
}

INLINE long4 check_indices(global struct job_header *header, uint check, long4 at, long4 size) {
    return (
        long4)(check_index(header, check, at.x, size.x), check_index(header, check, at.y, size.y),
               check_index(header, check, at.z, size.z), check_index(header, check, at.w, size.w));
}
#endif

// As MANY_STORES, for a statement that all of a work-group's items reach together, once.
#define GROUP_STORES

// COMBINE_ACROSS combines all lanes of `total` by an expression of a and b, within each team of
// TEAM_SIZE neighbouring work-items. That is a power of 2. Where there are subgroups, each first
// combines in registers.
#ifndef TEAM_SIZE
#define TEAM_SIZE ((int)get_local_size(0))
#endif
#define TEAM_START ((int)get_local_id(0) & -TEAM_SIZE)
#ifdef SUBGROUP_SIZE
#define COMBINE_ACROSS(Value, result, total, expression)                                           \
    COMBINE_LANES(Value, result, total, expression);                                               \
    FOR_UNROLLED (int apart = SUBGROUP_SIZE / 2; apart; apart /= 2) {                              \
        if (apart >= TEAM_SIZE) continue;                                                          \
        union {                                                                                    \
            Value value;                                                                           \
            uint words[2];                                                                         \
        } other = {.words = {0, 0}};                                                               \
        other.value = result;                                                                      \
        other.words[0] = shuffle_xor(other.words[0], apart);                                       \
        if (sizeof(Value) > 4) other.words[1] = shuffle_xor(other.words[1], apart);                \
        Value a = result, b = other.value;                                                         \
        result = expression;                                                                       \
    }                                                                                              \
    if (TEAM_SIZE > SUBGROUP_SIZE) {                                                               \
        local Value *totals = (local Value *)scratch;                                              \
        if (get_local_id(0) % SUBGROUP_SIZE == 0) totals[SUBGROUP_ID] = result;                    \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        totals += TEAM_START / SUBGROUP_SIZE;                                                      \
        result = totals[0];                                                                        \
        for (int other = 1; other < TEAM_SIZE / SUBGROUP_SIZE; other++) {                          \
            Value a = result, b = totals[other];                                                   \
            result = expression;                                                                   \
        }                                                                                          \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
    }
#else
#define COMBINE_ACROSS(Value, result, total, expression)                                           \
    COMBINE_LANES(Value, result, total, expression);                                               \
    {                                                                                              \
        local Value *totals = (local Value *)scratch + TEAM_START;                                 \
        int item = get_local_id(0) - TEAM_START;                                                   \
        totals[item] = result;                                                                     \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        for (int apart = TEAM_SIZE / 2; apart; apart /= 2) {                                       \
            if (item < apart) {                                                                    \
                Value a = totals[item], b = totals[item + apart];                                  \
                totals[item] = expression;                                                         \
            }                                                                                      \
            barrier(CLK_LOCAL_MEM_FENCE);                                                          \
        }                                                                                          \
        result = totals[0];                                                                        \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
    }
#endif

// COMBINE_DOWN combines `total` lane by lane, within each team whose members are spread evenly over
// the work-group.
#define COMBINE_DOWN(Vector, result, total, expression)                                            \
    Vector result;                                                                                 \
    {                                                                                              \
        local Vector *totals = (local Vector *)scratch;                                            \
        int item = get_local_id(0), width = get_local_size(0) / TEAM_SIZE;                         \
        totals[item] = total;                                                                      \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        for (int apart = get_local_size(0) / 2; apart >= width; apart /= 2) {                      \
            if (item < apart) {                                                                    \
                Vector a = totals[item], b = totals[item + apart];                                 \
                totals[item] = expression;                                                         \
            }                                                                                      \
            barrier(CLK_LOCAL_MEM_FENCE);                                                          \
        }                                                                                          \
        result = totals[item % width];                                                             \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
    }
