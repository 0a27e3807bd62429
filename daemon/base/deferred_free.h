// Gives large pieces of memory back on a thread of their own. The system takes about 50 ms for a
// gigabyte, during which the thread that serves clients would serve nobody.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Calls `release` at once if `size` bytes are few, and otherwise soon, on another thread.
void deferred_free(void (*release)(void *object), void *object, size_t size);
// As munmap. Accepts NULL.
void deferred_unmap(const void *bytes, size_t size);
// As close, for a memfd that nobody else may hold any more. Accepts -1.
void deferred_close(int fd);
// Waits for all that is being released. False if there was nothing.
bool deferred_free_wait(void);
