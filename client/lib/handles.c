#include "client/lib/handles.h"

#include <stdlib.h>

#include "proto/channel.h"

enum { FIRST_CAPACITY = 64 };

static bool grow(struct handles *handles) {
    size_t capacity = handles->capacity ? 2 * handles->capacity : FIRST_CAPACITY;
    struct remote **objects = reallocarray(handles->objects, capacity, sizeof(struct remote *));
    if (objects) handles->objects = objects;
    uint32_t *unused = reallocarray(handles->unused, capacity, sizeof *unused);
    if (unused) handles->unused = unused;
    uint32_t *released = reallocarray(handles->released, capacity, sizeof *released);
    if (released) handles->released = released;
    if (!objects || !unused || !released) return false;
    handles->capacity = capacity;
    return true;
}

bool handles_add(struct handles *handles, struct remote *object, struct error *error) {
    if (handles->unused_count) {
        object->handle = handles->unused[--handles->unused_count];
    } else {
        if (handles->count == MAX_HANDLE)
            return error_set(error, CLD_OVER_QUOTA, "a client can hold at most %d objects",
                             MAX_HANDLE);
        if (handles->count == handles->capacity && !grow(handles)) return error_no_memory(error);
        object->handle = (uint32_t)++handles->count;
    }
    handles->objects[object->handle - 1] = object;
    return true;
}

void *handles_find(const struct handles *handles, uint32_t handle, enum remote_kind kind) {
    struct remote *object =
        handle && handle <= handles->count ? handles->objects[handle - 1] : NULL;
    return object && object->kind == kind ? object : NULL;
}

void handles_withdraw(struct handles *handles, struct remote *object) {
    handles->objects[object->handle - 1] = NULL;
    handles->unused[handles->unused_count++] = object->handle;
    object->handle = 0;
}

void handles_release(struct handles *handles, struct remote *object) {
    if (!object->handle) return;
    handles->released[handles->released_count++] = object->handle;
    handles_withdraw(handles, object);
}

void handles_deinit(struct handles *handles) {
    free(handles->objects);
    free(handles->unused);
    free(handles->released);
    *handles = (struct handles){0};
}
