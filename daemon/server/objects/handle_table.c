#include "daemon/server/objects/handle_table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/allocate.h"
#include "daemon/base/deferred_free.h"
#include "daemon/server/config/limits.h"
#include "daemon/server/io/descriptors.h"
#include "proto/unpack.h"

static const char *const kind_names[] = {[OBJECT_PROGRAM] = "a program",
                                         [OBJECT_TENSOR] = "a tensor",
                                         [OBJECT_SHARED] = "shared memory",
                                         [OBJECT_BLOB] = "a blob",
                                         [OBJECT_JOB] = "a job"};

static void drop_contents(struct objects *objects, struct object *object) {
    if (object->kind == OBJECT_SHARED && object->fd_count) deferred_close(object->shared.fd);
    if (object->kind == OBJECT_SHARED) objects->shared_fd_count -= object->fd_count;
    objects->spent_count += !object->spent;
    object->spent = true;
    objects_weigh(objects, object, 0);
    objects->fd_count -= object->fd_count;
    object->fd_count = 0;
    charge_drop(&object->slot);
    charge_drop(&object->memory);
    while (object->job.kept_count) charge_drop(&object->job.kept[--object->job.kept_count]);
    buffer_drop(&object->buffer);
    while (object->job.buffer_count) buffer_drop(&object->job.buffers[--object->job.buffer_count]);
    message_free(object->job.submit);
    object->job.submit = NULL;
    source_unref(object->program.source);
    object->program.source = NULL;
}

static void vacate(struct objects *objects, struct object *object) {
    if (objects_at(objects, object->handle) == object)
        id_map_remove(&objects->by_handle, &object->entry);
}

static void object_free(struct objects *objects, struct object *object) {
    vacate(objects, object);
    drop_contents(objects, object);
    objects->spent_count--;
    free(object->job.waits);
    free(object->job.kept);
    free(object->job.buffers);
    message_free(object->tensor.request);
    free(object->message);
    free(object);
}

void objects_init(struct objects *objects) {
    *objects = (struct objects){0};
    TAILQ_INIT(&objects->unanswered);
}

void objects_deinit(struct objects *objects) {
    for (struct object *object = TAILQ_FIRST(&objects->unanswered), *next; object; object = next) {
        next = TAILQ_NEXT(object, unanswered_order);
        object_free(objects, object);
    }
    for (struct object *object; (object = id_map_first(&objects->by_handle));)
        object_free(objects, object);
    objects_init(objects);
}

struct object *objects_at(const struct objects *objects, uint32_t handle) {
    return id_map_find(&objects->by_handle, handle);
}

struct object *objects_add(struct objects *objects, enum object_kind kind, uint32_t handle) {
    if (handle == 0 || handle > MAX_HANDLE || objects_at(objects, handle)) return NULL;
    struct object *object = allocate(1, sizeof *object);
    object->kind = kind;
    object->handle = handle;
    object->serial = ++objects->latest_serial;
    objects->counts[kind]++;
    id_map_add(&objects->by_handle, &object->entry, handle);
    return object;
}

struct object *objects_find(const struct objects *objects, enum object_kind kind, uint32_t handle,
                            struct error *error) {
    struct object *object = objects_at(objects, handle);
    if (object && !object->released && object->kind == kind) return object;
    error_set(error, CLD_INVALID, "handle %" PRIu32 " should be %s, but is %s", handle,
              kind_names[kind], object && !object->released ? kind_names[object->kind] : "unknown");
    return NULL;
}

bool objects_admit_fds(struct objects *objects, struct object *object, const struct frame *frame,
                       struct error *error) {
    if (objects->fd_count + frame->fd_count > MAX_KEPT_DESCRIPTORS)
        return error_set(error, CLD_OVER_QUOTA,
                         "a client may hold %d descriptors, for shared memory and constants",
                         MAX_KEPT_DESCRIPTORS);
    for (size_t i = 0; i < frame->fd_count; i++)
        if (descriptor_is_reserved(frame->fds[i]))
            return error_set(error, CLD_BUSY, "the daemon is out of descriptors");
    object->fd_count = frame->fd_count;
    objects->fd_count += frame->fd_count;
    if (object->kind == OBJECT_SHARED) objects->shared_fd_count += frame->fd_count;
    return true;
}

void objects_weigh(struct objects *objects, struct object *object, uint64_t bytes) {
    objects->host_bytes += bytes - object->host_bytes;
    object->host_bytes = bytes;
}

static void keep_buffer(struct object *job, struct buffer *buffer) {
    if (buffer->latest_job == job->serial) return;
    buffer->latest_job = job->serial;
    size_t count = job->job.buffer_count++;
    job->job.buffers = reallocate(job->job.buffers, count + 1, sizeof *job->job.buffers);
    job->job.buffers[count] = buffer_ref(buffer);
}

void objects_keep_charge(struct object *job, const struct object *used) {
    if (used->buffer) keep_buffer(job, used->buffer);
    size_t count = job->job.kept_count;
    if (!used->memory || (count && job->job.kept[count - 1] == used->memory)) return;
    job->job.kept = reallocate(job->job.kept, count + 1, sizeof *job->job.kept);
    job->job.kept[job->job.kept_count++] = charge_ref(used->memory);
}

void objects_fail(struct objects *objects, struct object *object, cld_status status,
                  const char *message) {
    if (object->status != CLD_OK) return;
    object->status = status;
    object->message = duplicate(message, strlen(message) + 1);
    drop_contents(objects, object);
}

void objects_await_answer(struct objects *objects, struct object *object, size_t request_bytes) {
    object->unanswered = true;
    object->request_bytes = request_bytes;
    TAILQ_INSERT_TAIL(&objects->unanswered, object, unanswered_order);
    objects->unanswered_counts[object->kind]++;
    objects->unanswered_bytes += request_bytes;
}

void objects_take_answer(struct objects *objects, struct object *object) {
    object->unanswered = false;
    TAILQ_REMOVE(&objects->unanswered, object, unanswered_order);
    objects->unanswered_counts[object->kind]--;
    objects->unanswered_bytes -= object->request_bytes;
    if (object->kind == OBJECT_JOB) drop_contents(objects, object);
    if (object->released) object_free(objects, object);
}

void objects_release(struct objects *objects, struct object *object) {
    object->released = true;
    objects->counts[object->kind]--;
    if (!object->unanswered) object_free(objects, object);
    else if (object->kind != OBJECT_JOB) vacate(objects, object); // Only a job keeps its handle.
}
