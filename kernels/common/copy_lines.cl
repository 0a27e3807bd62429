// Copies x to the result, which scatter.cl or replace.cl then updates.
#include "common/lines.cl"

KERNEL {
    FIND_LINE(length);
    WRITE(out, OUT(member), ALONG(x, member));
}
