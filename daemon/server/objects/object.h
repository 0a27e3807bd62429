// What a handle names. Each kind of object is a struct that begins with a `struct object`, its
// head, and has a file of its own. The server keeps just enough of an object to check requests, and
// to send programs and shared memory to a worker that lacks them.
#pragma once

#include <sys/queue.h>

#include "daemon/base/id_map.h"
#include "daemon/server/objects/charges.h"

enum object_kind {
    OBJECT_PROGRAM,
    OBJECT_TENSOR,
    OBJECT_SHARED,
    OBJECT_BLOB,
    OBJECT_JOB,
    OBJECT_KIND_COUNT
};

// Only handle_table.c changes the state:
//
//     LIVE ⇄ PENDING      a Load or Submit goes to a worker; the program is accepted
//     PENDING → SPENT     the job ends, or the program is refused
//     LIVE → SPENT        the object fails
enum object_state {
    OBJECT_LIVE,
    OBJECT_PENDING, // It waits for a worker's answer, and outlives its release until then.
    OBJECT_SPENT,   // It holds nothing but its handle, and its status and message.
};

struct object {
    struct id_map_entry entry; // Its place in the handle table.
    enum object_kind kind;
    enum object_state state;
    bool released; // The client has given up the handle.
    uint32_t handle;
    uint64_t request_id; // The id of the request that made it, for its Loaded or Completion.
    uint64_t serial;     // Greater for each later object of its connection.
    cld_status status;
    char *message; // Why the status is not CLD_OK.

    uint32_t device;  // Shared memory and blobs have no device.
    uint64_t sent_to; // The devices whose present workers hold the object.

    size_t request_bytes; // The size of its Load or Submit.
    TAILQ_ENTRY(object) pending_link;

    struct charge *slot;   // Its place in the quota of handles or of jobs.
    struct charge *memory; // Its host memory.
    size_t fd_count;       // The descriptors that the server holds for it.
    uint64_t host_bytes;   // The size of a program or of shared memory.
};

// Each kind's file defines one of these, and handle_table.c has the table of them.
struct object_class {
    const char *name; // For messages: "a program".
    size_t size;      // The size of the kind's struct.
    // Optional. Lets go of what the object no longer needs when it becomes spent.
    void (*clear)(struct object *object);
    // Optional. Lets go of the rest, after `clear`, just before the object is freed.
    void (*deinit)(struct object *object);
};

// The object if it is of this kind, and otherwise NULL. `object` may be NULL.
static inline void *object_cast(struct object *object, enum object_kind kind) {
    return object && object->kind == kind ? object : NULL;
}

// For a request that uses the object. If the object has failed, the request fails likewise.
static inline bool object_check(const struct object *object, struct error *error) {
    return object->status == CLD_OK || error_set(error, object->status, "%s", object->message);
}
