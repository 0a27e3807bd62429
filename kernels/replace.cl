// Writes `count` updates into each line, with a work-item for each. Of those that go to one place,
// the last wins. A few updates find that out by looking at each other. With VOTES, a first round
// clears the ballots of their places, a second votes, and the third writes.
#include "lines.cl"

kernel void run(KERNEL_PARAMETERS) {
    FIND_LINE(count);
    long at = ALONG(indices, member);
    if (at < 0 || at >= length) return;
#if VOTES
    global int *ballot = (global int *)ballots + OUT(at);
    if (ROUND == 0) atomic_xchg(ballot, 0);
    if (ROUND == 1) atomic_max(ballot, (int)member);
    if (ROUND < 2 || *ballot != member) return;
#else
    for (index later = member + 1; later < count; later++)
        if (ALONG(indices, later) == at) return;
#endif
    Value update = ALONG(updates, member);
    WRITE(out, OUT(at), update);
}
