// Does all rounds of merge.cl up to runs of twice `width` at once. A work-item sorts one run by its
// keys' bytes, the lowest first.
#include "common/lines.cl"

#define SIGN ((Bits)1 << (8 * sizeof(Bits) - 1))

// Bits that are in the order of the values. NaN is the largest, and the two zeros are equal.
INLINE Bits ordered_bits(Value value) {
#if IS_REAL
    Bits bits = PASTE(as_, Bits)(value == 0 ? 0 : value);
    return value != value ? ~(Bits)0 : bits & SIGN ? ~bits : bits | SIGN;
#else
    return (Value)-1 < 0 ? (Bits)value ^ SIGN : (Bits)value;
#endif
}

struct entry {
    Bits bits;
    int place;
};

INLINE void sort_by_insertion(struct entry *entries, int count) {
    for (int i = 1; i < count; i++) {
        struct entry next = entries[i];
        int at = i;
        for (; at && entries[at - 1].bits > next.bits; at--) entries[at] = entries[at - 1];
        entries[at] = next;
    }
}

INLINE void sort_by_byte(const struct entry *from, struct entry *to, int count, int shift) {
    int starts[257] = {0};
    for (int i = 0; i < count; i++) starts[(uchar)(from[i].bits >> shift) + 1]++;
    for (int byte = 1; byte < 256; byte++) starts[byte] += starts[byte - 1];
    for (int i = 0; i < count; i++) to[starts[(uchar)(from[i].bits >> shift)]++] = from[i];
}

KERNEL {
    enum { FEW = 48 };
    FIND_LINE(CEIL_DIV(length, 2 * width));
    index first = member * 2 * width;
    int count = min(length - first, 2 * width), side = 0;
    struct entry entries[2][LONGEST_RUN];
    Bits differing = 0;
    for (int i = 0; i < count; i++) {
        Bits bits = ordered_bits(ALONG(x, ALONG(order, first + i)));
        entries[0][i] = (struct entry){descending ? ~bits : bits, i};
        differing |= entries[0][i].bits ^ entries[0][0].bits;
    }
    if (count <= FEW) sort_by_insertion(entries[0], count);
    for (int shift = 0; count > FEW && shift < 8 * sizeof(Bits); shift += 8) {
        if (!(uchar)(differing >> shift)) continue;
        sort_by_byte(entries[side], entries[!side], count, shift);
        side = !side;
    }
    for (int i = 0; i < count; i++)
        WRITE(out, OUT(first + i), ALONG(order, first + entries[side][i].place));
}
