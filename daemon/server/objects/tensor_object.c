#include "daemon/server/objects/tensor_object.h"

#include "proto/unpack.h"

// A tensor that has failed keeps its request, since its name still lists its type and shape.
static void deinit(struct object *object) {
    struct tensor_object *tensor = (struct tensor_object *)object;
    message_free(tensor->request);
}

const struct object_class tensor_class = {"a tensor", sizeof(struct tensor_object),
                                          .deinit = deinit};
