// Writes `count` updates into each line. An item is a `run` of neighbouring lines, which
// then share their indices. Of the updates that go to one place, the last wins. If updates are few,
// each looks for a later one with its index, among the first `rivals`. With `votes`, a first round
// clears `winners` at the updated places, a second takes the atomic maximum of the updates' numbers
// there, and in the third each winner writes. Lines that share their indices share a vote.
#include "common/lines.cl"

INLINE void replace(PARAMETERS, index item, index phase) {
    index runs = (inner + run - 1) / run, row = quotient(item, runs), line = quotient(row, count);
    index across = (item - row * runs) * run, member = row - line * count;
    long at = ALONG(indices, member);
    if (at < 0 || at >= length) return;
    if (votes) {
        global int *winner = (global int *)winners + (indices_2 ? OUT(at) : line * length + at);
        bool is_voter = indices_2 || across == 0;
        if (phase == 0 && is_voter) atomic_xchg(winner, 0);
        if (phase == 1 && is_voter) atomic_max(winner, (int)member);
        if (phase < 2 || *winner != member) return;
    } else {
        bool is_last = true;
        for (index later = member + 1; later < rivals; later++)
            is_last &= ALONG(indices, later) != at;
        if (!is_last) return;
    }
    for (index end = min(across + run, inner); across < end; across++) {
        Value update = ALONG(updates, member);
        WRITE(out, OUT(at), update);
    }
}

KERNEL {
    UNPACK_PARAMETERS
    if (HAS_FAILED) return;
    FOR_EACH_ITEM (item) replace(ARGUMENTS, item, ROUND);
}
