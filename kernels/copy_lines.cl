#include "lines.cl"

kernel void run(KERNEL_PARAMETERS) {
    FIND_LINE(length);
    WRITE(out, OUT(member), ALONG(x, member));
}
