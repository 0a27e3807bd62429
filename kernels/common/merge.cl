// One round of a stable merge sort of the keys x. `order` is sorted within runs of `width`, and
// each work-item finds the place of one element by a binary search of the neighbouring run.
#include "common/lines.cl"

// NaN is the largest.
INLINE bool is_less(Value a, Value b) { return a < b || (a == a && b != b); }

#define PRECEDES(a, b) (descending ? is_less(b, a) : is_less(a, b))

KERNEL {
    FIND_LINE(length);
    long mine = ALONG(order, member);
    Value key = ALONG(x, mine);
    index own = member / width * width, other = (member / width ^ 1) * width;
    index low = other, high = min(other + width, length);
    while (low < high) {
        index middle = low + (high - low) / 2;
        Value rival = ALONG(x, ALONG(order, middle));
        // On a tie the earlier run goes first.
        if (other < own ? !PRECEDES(key, rival) : PRECEDES(rival, key)) low = middle + 1;
        else high = middle;
    }
    WRITE(out, OUT(min(own, other) + (member - own) + (low - other)), mine);
}
