// One round of a stable merge sort of the keys x. `order` is sorted within runs of `width`, and the
// result within runs of twice that. A work-item writes `span` places of the result. It finds by a
// binary search how many of each run come before them (merge path), and then merges.
#include "common/lines.cl"

// NaN is the largest.
INLINE bool is_less(Value a, Value b) { return (a < b) | ((a == a) & (b != b)); }

#define KEY(i) ALONG(x, ALONG(order, i))
// On a tie the earlier run goes first.
#define OVERTAKES(later, earlier)                                                                  \
    (descending ? is_less(KEY(earlier), KEY(later)) : is_less(KEY(later), KEY(earlier)))

KERNEL {
    FIND_LINE(CEIL_DIV(length, span));
    for (index at = member * span, end = min(at + span, length); at < end;) {
        index start = at / width / 2 * width * 2;
        index middle = min(start + width, length), stop = min(middle + width, length);
        // The earlier run is at `i` and the later at `j`, so at - i is j - middle.
        index i = max(start, at - (stop - middle)), high = min(at, middle);
        while (i < high) {
            index guess = i + (high - i) / 2;
            if (OVERTAKES(middle + (at - guess) - 1, guess)) high = guess;
            else i = guess + 1;
        }
        for (index j = middle + (at - i); at < min(stop, end); at++) {
            bool takes_later = i == middle || (j < stop && OVERTAKES(j, i));
            WRITE(out, OUT(at), ALONG(order, takes_later ? j : i));
            j += takes_later, i += !takes_later;
        }
    }
}
