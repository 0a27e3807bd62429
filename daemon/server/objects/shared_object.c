#include "daemon/server/objects/shared_object.h"

#include "daemon/base/deferred_free.h"

static void clear(struct object *object) {
    struct shared_object *shared = (struct shared_object *)object;
    if (object->fd_count) deferred_close(shared->fd);
    remote_buffer_drop(&shared->buffer);
}

const struct object_class shared_class = {"shared memory", sizeof(struct shared_object), clear};
