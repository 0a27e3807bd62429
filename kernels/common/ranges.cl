// Widens a RANGE (see daemon/compiler/passes/ranges.c) to hold the values that a kernel stores. The
// kernel's expression calls write_ranged and store_ranged, which note the work-item's own extremes
// in registers. Those go to the range at once, or else at the end of the outermost statement that
// MANY_STORES or GROUP_STORES marks.
//
// A range's two floats are never negative, and so are ordered as their bits are, with NaN above
// all.
#define NEGATED(bits) ((bits) ^ (int)0x80000000)

#if RANGE_ALONE
#define widened out
#endif
#if RANGE_BY_ROW
#define RANGE_OF(at) ((at) / length)
#else
#define RANGE_OF(at) 0
#define widened_length 0
#endif

// A CPU keeps the extremes of each lane.
#if ON_CPU && LANES > 1
#define Extreme VECTOR(int)
#define EXTREME_LANES LANES
#else
#define Extreme int
#define EXTREME_LANES 1
#endif

struct extremes {
    Extreme below, above;
    global int *ranges;
    index row;
    int holds;          // The marked statements that it is within.
    local int2 *shared; // On a GPU, with room for each subgroup's extremes.
};

INLINE int largest_lane(const Extreme *bits) {
    int most = 0;
    FOR_UNROLLED (int lane = 0; lane < EXTREME_LANES; lane++) most = max(most, ((int *)bits)[lane]);
    return most;
}

INLINE void flush_extremes(struct extremes *own) {
    global int *row = own->ranges + 2 * own->row;
    int below = largest_lane(&own->below), above = largest_lane(&own->above);
    own->below = own->above = 0;
    // A range only grows, so a stale look at it does no harm.
    if ((below <= row[0]) & (above <= row[1])) return;
#if !ON_CPU
    // A kernel's first work-items all find the range empty, so one acts for each subgroup. On a GPU
    // a range has one row.
    uint peers, earlier;
    asm volatile("activemask.b32 %0;" : "=r"(peers));
    asm volatile("redux.sync.max.s32 %0, %0, %1;" : "+r"(below) : "r"(peers));
    asm volatile("redux.sync.max.s32 %0, %0, %1;" : "+r"(above) : "r"(peers));
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(earlier));
    if (peers & earlier) return;
#endif
    atomic_max(row, below);
    atomic_max(row + 1, above);
}

#if !ON_CPU
// The work-items of a short launch all end at about the same time, and atomic operations on one
// address take turns. So one work-item acts for its whole work-group, and waits for no answer.
INLINE void flush_group_extremes(struct extremes *own) {
    enum { FEW_GROUPS = 1024 };
    int item = get_local_id(0), below = own->below, above = own->above;
    asm volatile("redux.sync.max.s32 %0, %0, -1;" : "+r"(below));
    asm volatile("redux.sync.max.s32 %0, %0, -1;" : "+r"(above));
    if (item % 32 == 0) own->shared[item / 32] = (int2)(below, above);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item >= 32) return;
    int2 both = item < get_local_size(0) / 32 ? own->shared[item] : 0;
    below = both.x, above = both.y;
    asm volatile("redux.sync.max.s32 %0, %0, -1;" : "+r"(below));
    asm volatile("redux.sync.max.s32 %0, %0, -1;" : "+r"(above));
    int most = item ? above : below;
    if (item < 2 && (get_num_groups(0) <= FEW_GROUPS || most > own->ranges[item]))
        atomic_max(own->ranges + item, most);
}
#endif

// Each kernel and each function that it calls gains `extremes`, and none need know.
#undef UNPACK_PARAMETERS
#undef PARAMETERS
#undef ARGUMENTS
#undef MANY_STORES
#undef GROUP_STORES
#if ON_CPU
#define SHARE_EXTREMES
#else
#define SHARE_EXTREMES                                                                             \
    local int2 shared_extremes[32];                                                                \
    extremes->shared = shared_extremes;
#endif
#define UNPACK_PARAMETERS                                                                          \
    NUMBERS(AS_LOCAL)                                                                              \
    BUFFERS(AT_START)                                                                              \
    struct extremes own_extremes = {.ranges = (global int *)widened}, *extremes = &own_extremes;   \
    SHARE_EXTREMES
#define PARAMETERS BUFFERS(AS_POINTER) NUMBERS(AS_NUMBER) struct extremes *extremes
#define ARGUMENTS BUFFERS(AS_NAME) NUMBERS(AS_NAME) extremes
#define HOLDING_UNTIL(flush)                                                                       \
    for (bool once = ++extremes->holds; once; once = false, --extremes->holds ? (void)0 : flush)
#define MANY_STORES HOLDING_UNTIL(flush_extremes(extremes))
#define GROUP_STORES HOLDING_UNTIL(flush_group_extremes(extremes))

INLINE void note_extremes(struct extremes *own, index row, Extreme below, Extreme above) {
    if (own->holds && row != own->row) flush_extremes(own);
    own->row = row;
    own->below = max(own->below, below);
    own->above = max(own->above, above);
    if (!own->holds) flush_extremes(own);
}

// `at` is the value's position, and `length` that of a row.
INLINE void note_value(struct extremes *own, index length, index at, float value) {
    note_extremes(own, RANGE_OF(at), NEGATED(as_int(value)), as_int(value));
}

#define write_ranged(to, value)                                                                    \
    (note_value(extremes, widened_length, (to)-out, value),                                        \
     RANGE_ALONE ? (void)0 : PASTE(write_, TYPE_out)(to, value))

#if LANES > 1
INLINE void note_values(struct extremes *own, index length, index at, index stride, int count,
                        VECTOR(float) values) {
    if (count < LANES || RANGE_OF(at) != RANGE_OF(at + (LANES - 1) * stride)) {
        VECTOR(float) copy = values;
#pragma unroll 1
        for (int lane = 0; lane < count; lane++)
            note_value(own, length, at + lane * stride, ((float *)&copy)[lane]);
        return;
    }
    VECTOR(int) above = VECTOR(as_int)(values), below = NEGATED(above);
#if ON_CPU
    note_extremes(own, RANGE_OF(at), below, above);
#else
    note_extremes(own, RANGE_OF(at), max(max(below.x, below.y), max(below.z, below.w)),
                  max(max(above.x, above.y), max(above.z, above.w)));
#endif
}

#define store_ranged(to, stride, count, values)                                                    \
    (note_values(extremes, widened_length, (to)-out, stride, count, values),                       \
     RANGE_ALONE ? (void)0 : PASTE(store_, TYPE_out)(to, stride, count, values))
#endif
