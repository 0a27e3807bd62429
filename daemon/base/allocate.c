#include "daemon/base/allocate.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "proto/recycler.h"

enum { FIRST_BLOCK = 4 << 10, LARGEST_BLOCK = 32 << 10, FIRST_ITEMS = 4 };

struct arena_block {
    struct arena_block *older;
    size_t used, size;
    alignas(max_align_t) char bytes[];
};

static struct recycler first_blocks;

static void *checked(void *memory) {
    if (memory) return memory;
    log_error("out of memory");
    abort();
}

void *allocate(size_t count, size_t size) { return checked(calloc(MAX(count, 1), MAX(size, 1))); }

void *reallocate(void *memory, size_t count, size_t size) {
    return checked(reallocarray(memory, MAX(count, 1), MAX(size, 1)));
}

void *duplicate(const void *memory, size_t size) {
    void *copy = reallocate(NULL, 1, size);
    return size ? memcpy(copy, memory, size) : copy;
}

static struct arena_block *block_new(size_t size) {
    size_t whole = sizeof(struct arena_block) + size;
    struct arena_block *block =
        checked(size == FIRST_BLOCK ? recycler_take(&first_blocks, whole) : malloc(whole));
    *block = (struct arena_block){.size = size};
    return block;
}

static void block_free(struct arena_block *block) {
    if (block->size == FIRST_BLOCK)
        recycler_give(&first_blocks, block, sizeof *block + FIRST_BLOCK);
    else free(block);
}

// The memory is not cleared.
static inline void *arena_take(struct arena *arena, size_t size) {
    size = ROUND_UP(size, alignof(max_align_t));
    struct arena_block *block = arena->newest;
    if (!block || block->size - block->used < size) {
        size_t usual = block ? MIN(2 * block->size, LARGEST_BLOCK) : FIRST_BLOCK;
        block = block_new(MAX(size, usual));
        block->older = arena->newest;
        arena->newest = block;
        arena->bytes += sizeof *block + block->size;
    }
    block->used += size;
    return block->bytes + block->used - size;
}

void *arena_allocate(struct arena *arena, size_t count, size_t size) {
    if (__builtin_mul_overflow(count, size, &size)) checked(NULL);
    return memset(arena_take(arena, size), 0, size);
}

void *arena_duplicate(struct arena *arena, const void *memory, size_t size) {
    void *copy = arena_take(arena, size);
    return size ? memcpy(copy, memory, size) : copy;
}

char *arena_format(struct arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char start[128]; // Most texts fit, and are then formatted only once.
    size_t size = (size_t)vsnprintf(start, sizeof start, format, arguments) + 1;
    va_end(arguments);
    char *text = arena_allocate(arena, 1, size);
    if (size <= sizeof start) return memcpy(text, start, size);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

// A list stores no capacity: it is `count`, rounded up to a power of two.
void *arena_grow(struct arena *arena, void *items, size_t count, size_t size) {
    if (count == 0) return arena_allocate(arena, FIRST_ITEMS, size);
    if (count < FIRST_ITEMS || (count & (count - 1))) return items;
    return memcpy(arena_allocate(arena, 2 * count, size), items, count * size);
}

size_t arena_bytes(const struct arena *arena) { return arena->bytes; }

void arena_deinit(struct arena *arena) {
    while (arena->newest) {
        struct arena_block *block = arena->newest;
        arena->newest = block->older;
        block_free(block);
    }
    arena->bytes = 0;
}
