#include "lines.cl"

kernel void run(PARAMETERS) {
    FIND_LINE(length);
    WRITE(out, OUT(member), ALONG(x, member));
}
