// Running totals. A work-item takes a line.
#include "lines.cl"

kernel void run(KERNEL_PARAMETERS) {
    FIND_LINE(1);
    Value total = ALONG(x, 0);
    WRITE(out, OUT(0), total);
    for (index i = 1; i < length; i++) {
        Value next = ALONG(x, i);
        total = COMBINE(total, next);
        WRITE(out, OUT(i), total);
    }
}
