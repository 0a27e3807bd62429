// Indexing for kernels that work on lines: the runs along the middle axis of
// [outer][length][inner].

// Finds the work-item's line, and its number `member` among the `members` that share the line.
#define FIND_LINE(members)                                                                         \
    UNPACK_PARAMETERS                                                                              \
    index item = GLOBAL_ID;                                                                        \
    if (item >= items) return;                                                                     \
    index across = item % inner, member = item / inner % (members), line = item / inner / (members)

// For items that are too small to be worth a work-item each on a CPU.
#define FOR_EACH_ITEM(item)                                                                        \
    for (index item = GLOBAL_ID * items_each, end_item = min(item + items_each, items);            \
         item < end_item; item++)

// Most lines have no neighbours, or are the only one. A CPU finds that out sooner than it divides.
INLINE index quotient(index a, index b) {
    return ON_CPU && b == 1 ? a : ON_CPU && a < b ? 0 : a / b;
}

#define ALONG(x, i) READ(x, line *x##_0 + (i)*x##_1 + across * x##_2)
#define OUT(i) ((line * length + (i)) * inner + across)
