// Frees large pieces of memory on a background thread. The system takes about 50 ms for a gigabyte,
// during which the thread that serves clients would serve nobody.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Calls `release` at once if the object's `size` in bytes is small, and otherwise on another
// thread.
void deferred_free(void (*release)(void *object), void *object, size_t size);
// As munmap. Accepts NULL.
void deferred_unmap(const void *bytes, size_t size);
// As close, for a memfd whose pages may be freed with this descriptor. Accepts -1.
void deferred_close(int fd);
// Waits until everything deferred has been freed. False if nothing was pending.
bool deferred_free_wait(void);
