// A client's shared memory: a memfd that workers map, for the inputs and outputs of jobs.
#pragma once

#include "daemon/server/objects/object.h"
#include "daemon/server/objects/remote_buffers.h"

struct shared_object {
    struct object head;
    uint64_t size;
    int fd;                       // Open while head.fd_count is 1.
    struct remote_buffer *buffer; // Where the memory is, if the client is remote.
};

extern const struct object_class shared_class;

static inline struct shared_object *as_shared(struct object *object) {
    return object_cast(object, OBJECT_SHARED);
}
