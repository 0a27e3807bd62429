// Copies x to the result, which scatter.cl or replace.cl then updates.
#include "common/lines.cl"

KERNEL {
    UNPACK_PARAMETERS
    FOR_EACH_ITEM (item) {
        index row = quotient(item, inner), line = quotient(row, length);
        index across = item - row * inner, member = row - line * length;
        WRITE(out, item, ALONG(x, member));
    }
}
