// A recycler keeps a few freed blocks for the next allocation of the same size, so that a warm job
// never calls malloc. It starts as {0}, lasts as long as the process, and is thread-safe.
//
// The blocks are malloc's own, so `realloc` and `free` take them too.
#pragma once

#include <stddef.h>

enum { RECYCLER_SLOTS = 4 };

struct recycler {
    struct spare_block *_Atomic spares[RECYCLER_SLOTS];
};

// A block of at least sizeof(size_t) bytes, which is not zeroed. NULL if memory has run out.
void *recycler_take(struct recycler *recycler, size_t size);
// Frees a block, or NULL.
void recycler_give(struct recycler *recycler, void *block, size_t size);

// AddressSanitizer finds a misuse of a block only if each object comes from malloc itself.
#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define RECYCLES 0
#endif
#endif
#ifndef RECYCLES
#ifdef __SANITIZE_ADDRESS__
#define RECYCLES 0
#else
#define RECYCLES 1
#endif
#endif
