// Lays buffers out in one block of memory, so that buffers alive at the same time do not overlap.
#pragma once

#include <stddef.h>

enum { BUFFER_ALIGNMENT = 256 };

struct lifetime {
    size_t size;
    size_t first, last; // The launches that first write it and last read it.
    size_t offset;      // Set by place_lifetimes.
};

// `lifetimes` are in order of `first`. Returns the size of the whole. It can be cut at the
// multiples of `period`, which is aligned, since only a buffer that is larger than that crosses
// one.
size_t place_lifetimes(struct lifetime *lifetimes, size_t count, size_t period);
