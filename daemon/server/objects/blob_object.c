#include "daemon/server/objects/blob_object.h"

static void clear(struct object *object) {
    struct blob_object *blob = (struct blob_object *)object;
    remote_buffer_drop(&blob->buffer);
}

const struct object_class blob_class = {"a blob", sizeof(struct blob_object), clear};
