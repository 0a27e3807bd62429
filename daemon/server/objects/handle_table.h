// A client's table of handles, and what the server remembers of the object behind each: enough to
// check requests, and to hand programs and shared memory to a worker that lacks them.
#pragma once

#include <sys/queue.h>

#include "daemon/base/id_map.h"
#include "daemon/server/objects/stored_program.h"

enum object_kind {
    OBJECT_PROGRAM,
    OBJECT_TENSOR,
    OBJECT_SHARED,
    OBJECT_BLOB,
    OBJECT_JOB,
    OBJECT_KIND_COUNT
};

// One entry of a job's `after`, while that predecessor is under way.
struct wait {
    struct object *job;
    bool over;
    LIST_ENTRY(wait) siblings;
};

struct object {
    struct id_map_entry entry;
    enum object_kind kind;
    uint32_t handle;
    uint64_t request_id; // Of the request that made it, for its Loaded or Completion to name.
    uint64_t serial;     // Greater for each later object of its connection.
    uint32_t device;     // Shared memory has none.
    uint64_t sent_to;    // The devices whose present workers hold it.
    cld_status status;
    char *message; // Why the status is not CLD_OK.
    bool released;
    bool spent; // It has failed or ended, and holds nothing but its handle.

    // A Load or Submit that a worker has yet to answer keeps its object alive.
    bool unanswered;
    size_t request_bytes;
    TAILQ_ENTRY(object) unanswered_order;

    struct charge *slot, *memory; // Of the handles or jobs quota, and of host memory.
    size_t fd_count;              // That it makes the server hold.
    uint64_t host_bytes;
    struct buffer *buffer; // Of a remote client's shared memory or blob.

    struct {
        struct source *source; // A job that runs the program has it too.
    } program;
    struct {
        Cld__NewTensor *request; // NULL for one that was opened by name.
        bool read_only, published;
    } tensor;
    struct {
        uint64_t size;
        int fd;
    } shared;
    struct {
        struct charge **kept; // For the host memory of what it uses, which may be released first.
        size_t kept_count;
        struct buffer **buffers; // Of the same, for a remote client's outputs to be read from.
        size_t buffer_count;
        struct ferry *ferry;
        bool sent, uses_tensors;
        bool closed; // A gate that has had no Signal, which counts among `waits_left`.
        uint64_t arrival_ms;
        Cld__Submit *submit; // Kept while the job could be tried again.
        struct wait *waits;
        size_t wait_count, waits_left;
        LIST_HEAD(, wait) successors;
        bool aborted;
        bool inherits_failure; // Its message is that of a predecessor.
    } job;
};

struct objects {
    struct id_map by_handle;
    uint64_t latest_serial;
    uint32_t counts[OBJECT_KIND_COUNT]; // Of those not released.
    uint32_t spent_count;
    size_t fd_count, shared_fd_count; // The rest of the first belong to programs' sources.
    uint64_t host_bytes;              // Of its programs and shared memory.
    TAILQ_HEAD(, object) unanswered;  // Oldest first.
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

// Whether the server may hold on to the frame's descriptors, for this object.
bool objects_admit_fds(struct objects *objects, struct object *object, const struct frame *frame,
                       struct error *error);
// Counts the size of a program or of shared memory, until the object fails or is freed.
void objects_weigh(struct objects *objects, struct object *object, uint64_t bytes);
// Makes a job hold on to the host memory of something that it uses.
void objects_keep_charge(struct object *job, const struct object *used);
// From here on the object holds nothing but the reason.
void objects_fail(struct objects *objects, struct object *object, cld_status status,
                  const char *message);

void objects_await_answer(struct objects *objects, struct object *object, size_t request_bytes);
// An object is freed by the later of these two.
void objects_take_answer(struct objects *objects, struct object *object);
void objects_release(struct objects *objects, struct object *object);
