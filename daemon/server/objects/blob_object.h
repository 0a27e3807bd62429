// A blob of constants that a remote client uploads for a Load, in place of passing a memfd.
#pragma once

#include "daemon/server/objects/object.h"
#include "daemon/server/objects/remote_buffers.h"

struct blob_object {
    struct object head;
    struct remote_buffer *buffer; // NULL once the blob has failed.
};

extern const struct object_class blob_class;

static inline struct blob_object *as_blob(struct object *object) {
    return object_cast(object, OBJECT_BLOB);
}
