// A client's objects, by their handles. The table makes and frees them, moves them between the
// states of object.h, and keeps the totals that limits and reports need.
#pragma once

#include "daemon/server/objects/object.h"
#include "proto/channel.h"

struct handle_table {
    struct id_map by_handle;
    uint64_t latest_serial;
    uint32_t counts[OBJECT_KIND_COUNT]; // Released objects do not count.
    uint32_t spent_count;
    size_t fd_count;        // The descriptors of programs and shared memory.
    size_t shared_fd_count; // The descriptors of shared memory alone.
    uint64_t host_bytes;    // The sizes of programs and shared memory.

    TAILQ_HEAD(, object) pending; // Oldest first.
    uint32_t pending_counts[OBJECT_KIND_COUNT];
    size_t pending_bytes; // The sizes of their requests.
};

void handles_init(struct handle_table *handles);
// Frees every object, whatever its state.
void handles_deinit(struct handle_table *handles);

// A new, live object, whose kind's fields are zero. NULL if the handle is out of range or in use.
struct object *handles_add(struct handle_table *handles, enum object_kind kind, uint32_t handle);
// Whatever occupies the handle, or NULL. That can be a released job that is still pending.
struct object *handles_at(const struct handle_table *handles, uint32_t handle);
// The object that a request means. NULL, with an error, unless the client holds one of this kind.
struct object *handles_find(const struct handle_table *handles, enum object_kind kind,
                            uint32_t handle, struct error *error);

// Counts the frame's descriptors as the object's, if the server may keep so many more open.
bool handles_count_fds(struct handle_table *handles, struct object *object,
                       const struct frame *frame, struct error *error);
// Counts the size of a program or of shared memory, until the object is spent.
void handles_count_bytes(struct handle_table *handles, struct object *object, uint64_t bytes);

// Makes the object pending. Its `request_bytes` must be set.
void handles_await_answer(struct handle_table *handles, struct object *object);
// A program has been accepted, or a job has succeeded. Frees the object if it was released.
void handles_succeed(struct handle_table *handles, struct object *object);
// Makes the object spent, with this reason unless it has one. Frees the object if it was released.
void handles_fail(struct handle_table *handles, struct object *object, cld_status status,
                  const char *message);
// Frees the object, or if it is pending, has handles_succeed or handles_fail do so.
void handles_release(struct handle_table *handles, struct object *object);
