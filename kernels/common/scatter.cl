// Combines `count` updates into each line. A work-item takes a line, so the updates take effect in
// order, `span` of them in each round.
#include "common/lines.cl"

KERNEL {
    FIND_LINE(1);
    if (HAS_FAILED) return;
    for (index i = ROUND * span; i < min((ROUND + 1) * span, count); i++) {
        long at = ALONG(indices, i);
        if (at < 0 || at >= length) continue;
        Value old = READ(out, OUT(at)), update = ALONG(updates, i);
        WRITE(out, OUT(at), COMBINE(old, update));
    }
}
