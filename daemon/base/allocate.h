// Allocating host memory: on the heap, in arenas, and in growing lists.
//
// Requests are refused while some memory is still left (headroom.h), so running out here is fatal.
#pragma once

#include <stddef.h>
#include <sys/param.h> // MIN and MAX

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

// `allocate` zeroes its memory. Release the results of all three with free.
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));
void *reallocate(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));
void *duplicate(const void *memory, size_t size) __attribute__((returns_nonnull));

// Many zeroed allocations with one lifetime. An arena starts as {0}.
struct arena {
    struct arena_block *newest;
    size_t bytes;
};

void *arena_allocate(struct arena *arena, size_t count, size_t size)
    __attribute__((returns_nonnull));
void *arena_duplicate(struct arena *arena, const void *memory, size_t size)
    __attribute__((returns_nonnull));
char *arena_format(struct arena *arena, const char *format, ...)
    __attribute__((format(printf, 2, 3), returns_nonnull));
// The host memory that the arena takes.
size_t arena_bytes(const struct arena *arena);
void arena_deinit(struct arena *arena);

#define ARENA_NEW(arena, type, count) ((type *)arena_allocate(arena, count, sizeof(type)))

// A growing array in an arena. It starts as {0}, and its items move when it grows.
#define LIST(type)                                                                                 \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count;                                                                              \
    }

#define LIST_ADD(arena, list, ...)                                                                 \
    do {                                                                                           \
        __typeof__(*(list).items) added_[] = {__VA_ARGS__};                                        \
        (list).items = arena_grow(arena, (list).items, (list).count, sizeof added_);               \
        (list).items[(list).count++] = added_[0];                                                  \
    } while (0)

// For LIST_ADD: returns `items`, or a larger copy, with room for one more after `count`.
void *arena_grow(struct arena *arena, void *items, size_t count, size_t size)
    __attribute__((returns_nonnull));
