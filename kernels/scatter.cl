// Combines `count` updates into each line. With one work-item to a line, they take effect in order,
// `span` of them in each round.
#include "lines.cl"

kernel void run(KERNEL_PARAMETERS) {
    FIND_LINE(teams);
    for (index i = ROUND * span + member; i < (teams > 1 ? count : min((ROUND + 1) * span, count));
         i += teams) {
        long at = ALONG(indices, i);
        if (at < 0 || at >= length) continue;
        Value old = READ(out, OUT(at)), update = ALONG(updates, i);
        WRITE(out, OUT(at), COMBINE(old, update));
    }
}
