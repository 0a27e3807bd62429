// Copies x to the result, which scatter.cl or replace.cl then updates.
#include "common/lines.cl"

KERNEL {
    UNPACK_PARAMETERS
    FOR_EACH_ITEM (item) {
        index across = item % inner, member = item / inner % length, line = item / inner / length;
        WRITE(out, item, ALONG(x, member));
    }
}
