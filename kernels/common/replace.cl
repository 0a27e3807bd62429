// Writes `count` updates into each line, with a work-item for each. Of the updates that go to one
// place, the last wins. If updates are few, each looks for a later one with its index. With
// `votes`, a first round clears `winners` at the updated places, a second takes the atomic maximum
// of the updates' numbers there, and in the third each winner writes.
#include "common/lines.cl"

KERNEL {
    FIND_LINE(count);
    long at = ALONG(indices, member);
    if (at < 0 || at >= length) return;
    if (votes) {
        global int *winner = (global int *)winners + OUT(at);
        if (ROUND == 0) atomic_xchg(winner, 0);
        if (ROUND == 1) atomic_max(winner, (int)member);
        if (ROUND < 2 || *winner != member) return;
    } else {
        for (index later = member + 1; later < count; later++)
            if (ALONG(indices, later) == at) return;
    }
    Value update = ALONG(updates, member);
    WRITE(out, OUT(at), update);
}
