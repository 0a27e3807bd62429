// A client's handle to a resident tensor, whose elements are in the worker of its device.
#pragma once

#include "cld.pb-c.h"
#include "daemon/server/objects/object.h"

struct tensor_object {
    struct object head;
    Cld__NewTensor *request; // Its type and shape. NULL for a tensor that was opened by name.
    bool read_only;
    bool published; // It has, or once had, a name.
};

extern const struct object_class tensor_class;

static inline struct tensor_object *as_tensor(struct object *object) {
    return object_cast(object, OBJECT_TENSOR);
}
