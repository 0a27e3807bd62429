#include "daemon/server/objects/handle_table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/recycle.h"
#include "daemon/server/io/descriptors.h"
#include "daemon/server/objects/blob_object.h"
#include "daemon/server/objects/job_object.h"
#include "daemon/server/objects/program_object.h"
#include "daemon/server/objects/shared_object.h"
#include "daemon/server/objects/tensor_object.h"

static const struct object_class *const classes[OBJECT_KIND_COUNT] = {
    [OBJECT_PROGRAM] = &program_class, [OBJECT_TENSOR] = &tensor_class,
    [OBJECT_SHARED] = &shared_class,   [OBJECT_BLOB] = &blob_class,
    [OBJECT_JOB] = &job_class,
};

static struct recycler spare_objects;

// States

static void set_state(struct handle_table *handles, struct object *object,
                      enum object_state state) {
    if (object->state == OBJECT_PENDING) {
        TAILQ_REMOVE(&handles->pending, object, pending_link);
        handles->pending_counts[object->kind]--;
        handles->pending_bytes -= object->request_bytes;
    }
    if (state == OBJECT_PENDING) {
        TAILQ_INSERT_TAIL(&handles->pending, object, pending_link);
        handles->pending_counts[object->kind]++;
        handles->pending_bytes += object->request_bytes;
    }
    if (state == OBJECT_SPENT) handles->spent_count++;
    object->state = state;
}

// The charges go first, so that a cached blob that becomes idle finds their room in the quota.
static void spend(struct handle_table *handles, struct object *object) {
    if (object->state == OBJECT_SPENT) return;
    set_state(handles, object, OBJECT_SPENT);
    charge_drop(&object->slot);
    charge_drop(&object->memory);
    if (classes[object->kind]->clear) classes[object->kind]->clear(object);
    handles_count_bytes(handles, object, 0);
    if (object->kind == OBJECT_SHARED) handles->shared_fd_count -= object->fd_count;
    handles->fd_count -= object->fd_count;
    object->fd_count = 0;
}

// A released program's handle may have passed to another object already.
static void free_handle(struct handle_table *handles, struct object *object) {
    if (handles_at(handles, object->handle) == object)
        id_map_remove(&handles->by_handle, &object->entry);
}

static void object_free(struct handle_table *handles, struct object *object) {
    free_handle(handles, object);
    spend(handles, object);
    handles->spent_count--;
    if (classes[object->kind]->deinit) classes[object->kind]->deinit(object);
    free(object->message);
    recycler_give(&spare_objects, object, classes[object->kind]->size);
}

void handles_await_answer(struct handle_table *handles, struct object *object) {
    set_state(handles, object, OBJECT_PENDING);
}

void handles_succeed(struct handle_table *handles, struct object *object) {
    if (object->released) object_free(handles, object);
    else if (object->kind == OBJECT_JOB) spend(handles, object);
    else set_state(handles, object, OBJECT_LIVE);
}

void handles_fail(struct handle_table *handles, struct object *object, cld_status status,
                  const char *message) {
    if (object->released) {
        object_free(handles, object);
    } else if (object->state != OBJECT_SPENT) {
        object->status = status;
        object->message = duplicate(message, strlen(message) + 1);
        spend(handles, object);
    }
}

// A pending job keeps its handle, by which its Completion will name it.
void handles_release(struct handle_table *handles, struct object *object) {
    object->released = true;
    handles->counts[object->kind]--;
    if (object->state != OBJECT_PENDING) object_free(handles, object);
    else if (object->kind != OBJECT_JOB) free_handle(handles, object);
}

// The table

void handles_init(struct handle_table *handles) {
    *handles = (struct handle_table){0};
    TAILQ_INIT(&handles->pending);
}

void handles_deinit(struct handle_table *handles) {
    for (struct object *object = TAILQ_FIRST(&handles->pending), *next; object; object = next) {
        next = TAILQ_NEXT(object, pending_link);
        object_free(handles, object);
    }
    for (struct object *object; (object = id_map_first(&handles->by_handle));) {
        id_map_remove(&handles->by_handle, &object->entry);
        object_free(handles, object);
    }
    handles_init(handles);
}

struct object *handles_at(const struct handle_table *handles, uint32_t handle) {
    return id_map_find(&handles->by_handle, handle);
}

struct object *handles_add(struct handle_table *handles, enum object_kind kind, uint32_t handle) {
    if (handle == 0 || handle > MAX_HANDLE || handles_at(handles, handle)) return NULL;
    struct object *object = allocate_recycled(&spare_objects, classes[kind]->size);
    object->kind = kind;
    object->handle = handle;
    object->serial = ++handles->latest_serial;
    handles->counts[kind]++;
    id_map_add(&handles->by_handle, &object->entry, handle);
    return object;
}

struct object *handles_find(const struct handle_table *handles, enum object_kind kind,
                            uint32_t handle, struct error *error) {
    struct object *object = handles_at(handles, handle);
    bool is_held = object && !object->released;
    if (is_held && object->kind == kind) return object;
    error_set(error, CLD_INVALID, "handle %" PRIu32 " should be %s, but is %s", handle,
              classes[kind]->name, is_held ? classes[object->kind]->name : "unknown");
    return NULL;
}

// Totals

bool handles_count_fds(struct handle_table *handles, struct object *object,
                       const struct frame *frame, struct error *error) {
    if (handles->fd_count + frame->fd_count > MAX_KEPT_DESCRIPTORS)
        return error_set(error, CLD_OVER_QUOTA,
                         "a client may hold %d descriptors, for shared memory and constants",
                         MAX_KEPT_DESCRIPTORS);
    for (size_t i = 0; i < frame->fd_count; i++)
        if (descriptor_is_reserved(frame->fds[i]))
            return error_set(error, CLD_BUSY, "the daemon is out of descriptors");
    object->fd_count = frame->fd_count;
    handles->fd_count += frame->fd_count;
    if (object->kind == OBJECT_SHARED) handles->shared_fd_count += frame->fd_count;
    return true;
}

void handles_count_bytes(struct handle_table *handles, struct object *object, uint64_t bytes) {
    handles->host_bytes += bytes - object->host_bytes;
    object->host_bytes = bytes;
}
