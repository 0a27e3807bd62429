#include "daemon/compiler/codegen/lifetimes.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/allocate.h"

static size_t end_of(const struct lifetime *lifetime) {
    return lifetime->offset + ROUND_UP(lifetime->size, BUFFER_ALIGNMENT);
}

static size_t first_offset_from(size_t start, size_t size, size_t period) {
    return size <= period && start % period + size > period ? ROUND_UP(start, period) : start;
}

// First fit: each buffer takes the first gap among the live buffers, which are sorted by offset.
size_t place_lifetimes(struct lifetime *lifetimes, size_t count, size_t period) {
    size_t *living = allocate(count, sizeof *living), living_count = 0, total = 0;
    for (size_t n = 0; n < count; n++) {
        struct lifetime *next = &lifetimes[n];
        size_t kept = 0;
        for (size_t i = 0; i < living_count; i++)
            if (lifetimes[living[i]].last >= next->first) living[kept++] = living[i];

        size_t at = 0;
        next->offset = 0;
        for (; at < kept && end_of(next) > lifetimes[living[at]].offset; at++)
            next->offset = first_offset_from(MAX(next->offset, end_of(&lifetimes[living[at]])),
                                             next->size, period);
        memmove(living + at + 1, living + at, (kept - at) * sizeof *living);
        living[at] = n;
        living_count = kept + 1;
        total = MAX(total, end_of(next));
    }
    free(living);
    return total;
}
