// An arena: many allocations with one lifetime. A library may not abort for lack of memory, so
// every call can fail, and then records why in the arena's error.
#pragma once

#include <stddef.h>

#include "client/lib/error.h"

struct arena {
    struct error *error;
    struct arena_block *newest;
};

// Memory for an arena's first allocations, in its owner or on the stack.
struct arena_room {
    _Alignas(max_align_t) char bytes[1536];
};

// For an empty arena. The room must outlive the arena, and cannot move.
void arena_lend(struct arena *arena, struct arena_room *room);
// The memory is zeroed, and aligned for any type.
void *arena_allocate(struct arena *arena, size_t count, size_t size);
void *arena_duplicate(struct arena *arena, const void *items, size_t count, size_t size);
// A copy that protobuf accepts as a string: bytes that are not UTF-8 are spelled \xNN, and NULL
// becomes "".
char *arena_text(struct arena *arena, const char *text);
// Appends to an array of pointers that only this call has grown, as in a repeated message field.
bool arena_append(struct arena *arena, void *array_address, size_t *count, void *item);
void arena_deinit(struct arena *arena);

#define ARENA_NEW(arena, type, count) ((type *)arena_allocate(arena, count, sizeof(type)))
#define ARENA_COPY(arena, items, count) arena_duplicate(arena, items, count, sizeof *(items))
