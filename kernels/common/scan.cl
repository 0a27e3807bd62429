// An inclusive scan, such as running totals. A work-item takes a line, `span` elements in each
// round.
#include "common/lines.cl"

KERNEL {
    FIND_LINE(1);
    index first = ROUND * span;
    Value total = first ? READ(out, OUT(first - 1)) : ALONG(x, 0);
    if (!first) WRITE(out, OUT(0), total);
    for (index i = max(first, (index)1); i < min(first + span, length); i++) {
        Value next = ALONG(x, i);
        total = COMBINE(total, next);
        WRITE(out, OUT(i), total);
    }
}
