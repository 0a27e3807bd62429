#include "client/lib/arena.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { FIRST_BLOCK = 512, LARGEST_BLOCK = 64 << 10 };

struct __attribute__((may_alias)) arena_block {
    struct arena_block *older;
    size_t used, capacity;
    bool is_lent;
    alignas(max_align_t) char bytes[];
};

void arena_lend(struct arena *arena, struct arena_room *room) {
    struct arena_block *block = arena->newest = (struct arena_block *)room;
    *block = (struct arena_block){.capacity = sizeof *room - sizeof *block, .is_lent = true};
}

void *arena_allocate(struct arena *arena, size_t count, size_t size) {
    if (size && count > PTRDIFF_MAX / size) {
        error_no_memory(arena->error);
        return NULL;
    }
    size_t bytes = roundup(count * size, alignof(max_align_t));
    struct arena_block *block = arena->newest;
    if (!block || block->capacity - block->used < bytes) {
        size_t usual = block ? MIN(2 * block->capacity, LARGEST_BLOCK) : FIRST_BLOCK;
        size_t capacity = MAX(bytes, usual);
        block = malloc(sizeof *block + capacity);
        if (!block) {
            error_no_memory(arena->error);
            return NULL;
        }
        *block = (struct arena_block){.older = arena->newest, .capacity = capacity};
        arena->newest = block;
    }
    void *memory = block->bytes + block->used;
    block->used += bytes;
    return memset(memory, 0, bytes);
}

void *arena_duplicate(struct arena *arena, const void *items, size_t count, size_t size) {
    void *copy = arena_allocate(arena, count, size);
    if (copy && count) memcpy(copy, items, count * size);
    return copy;
}

// The length of the well-formed UTF-8 character at `text`, or 0.
static size_t character_length(const char *text) {
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    uint8_t first = (uint8_t)text[0];
    if (first < 0x80) return 1;
    if (first < 0xC0 || first >= 0xF8) return 0;
    size_t length = 2 + (first >= 0xE0) + (first >= 0xF0);
    uint32_t code = first & (0x7Fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3F);
    }
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= smallest[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

// Returns the length of the result. With a NULL `target` it only measures.
static size_t escape(char *target, const char *text) {
    enum { ESCAPE_LENGTH = sizeof "\\xNN" - 1 };
    size_t size = 0;
    while (*text) {
        size_t length = character_length(text);
        if (target && length) memcpy(target + size, text, length);
        else if (target) snprintf(target + size, ESCAPE_LENGTH + 1, "\\x%02x", (uint8_t)*text);
        size += length ? length : ESCAPE_LENGTH;
        text += length ? length : 1;
    }
    return size;
}

char *arena_text(struct arena *arena, const char *text) {
    if (!text) text = "";
    char *copy = ARENA_NEW(arena, char, escape(NULL, text) + 1);
    if (copy) escape(copy, text);
    return copy;
}

bool arena_append(struct arena *arena, void *array_address, size_t *count, void *item) {
    void **items;
    memcpy(&items, array_address, sizeof items);
    // The capacity is not stored: it is the count, rounded up to a power of two.
    if (powerof2(*count)) {
        void **larger = ARENA_NEW(arena, void *, *count ? 2 * *count : 1);
        if (!larger) return false;
        if (*count) memcpy(larger, items, *count * sizeof item);
        items = larger;
        memcpy(array_address, &items, sizeof items);
    }
    memcpy(&items[(*count)++], &item, sizeof item);
    return true;
}

void arena_deinit(struct arena *arena) {
    while (arena->newest) {
        struct arena_block *block = arena->newest;
        arena->newest = block->older;
        if (!block->is_lent) free(block);
    }
}
