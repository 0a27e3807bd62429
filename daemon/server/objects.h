// A client's table of handles, and what the server remembers of the object behind each: enough to
// check requests, and to hand programs and shared memory to a worker that lacks them.
#pragma once

#include <sys/queue.h>

#include "cld.pb-c.h"
#include "daemon/base/error.h"
#include "proto/channel.h"

#define DEVICE_BIT(device) (UINT64_C(1) << (device))

enum object_kind { OBJECT_PROGRAM, OBJECT_TENSOR, OBJECT_SHARED, OBJECT_JOB, OBJECT_KIND_COUNT };

// One entry of a job's `after`, while that predecessor is under way.
struct wait {
    struct object *job;
    bool over;
    LIST_ENTRY(wait) siblings;
};

struct object {
    enum object_kind kind;
    uint32_t handle;
    uint32_t device;  // Shared memory has none.
    uint64_t sent_to; // The devices whose present workers hold it.
    cld_status status;
    char *message; // Why the status is not CLD_OK.
    bool released;

    // A Load or Submit that a worker has yet to answer keeps its object alive.
    bool unanswered;
    size_t request_bytes;
    TAILQ_ENTRY(object) unanswered_order;

    int *fds; // A program's blobs, or the shared memory.
    size_t fd_count;

    struct {
        Cld__Load *load;
        bool announced; // The client has had its Loaded.
    } program;
    struct {
        uint64_t size;
    } shared;
    struct {
        struct wait *waits;
        size_t wait_count, waits_left;
        LIST_HEAD(, wait) successors;
        bool aborted;
        bool inherits_failure; // Its message is that of a predecessor.
    } job;
};

struct objects {
    struct object **by_handle;
    size_t capacity;
    uint32_t counts[OBJECT_KIND_COUNT]; // Of those not released.
    size_t fd_count;
    TAILQ_HEAD(, object) unanswered; // Oldest first.
    uint32_t unanswered_counts[OBJECT_KIND_COUNT];
    size_t unanswered_bytes;
};

void objects_init(struct objects *objects);
void objects_deinit(struct objects *objects);

// NULL if the handle is out of range or in use.
struct object *objects_add(struct objects *objects, enum object_kind kind, uint32_t handle);
// Whatever occupies the handle, or NULL. That can be a released job that is still under way.
struct object *objects_at(const struct objects *objects, uint32_t handle);
// The object that a request means, which the client must still hold.
struct object *objects_find(const struct objects *objects, enum object_kind kind, uint32_t handle,
                            struct error *error);

// Moves the frame's descriptors into the object.
bool objects_keep_fds(struct objects *objects, struct object *object, struct frame *frame,
                      struct error *error);
// From here on the object holds nothing but the reason.
void objects_fail(struct objects *objects, struct object *object, cld_status status,
                  const char *message);

void objects_await_answer(struct objects *objects, struct object *object, size_t request_bytes);
// An object is freed by the later of these two.
void objects_take_answer(struct objects *objects, struct object *object);
void objects_release(struct objects *objects, struct object *object);
