// A tensor lives in the daemon alone, so it is lost with the connection that made it.
#pragma once

#include "client/lib/handles.h"
#include "proto/types.h"

#define TENSOR_LOST                                                                                \
    "the tensor was lost with its connection, in a fork or when the daemon went away"

struct cld_tensor {
    struct remote remote;
    struct error error;
    cld_client *client;
    const cld_device *device;
    cld_type type;
    int32_t rank;
    int64_t dims[MAX_WIRE_RANK];
    bool resizable;
    cld_shared *mapped; // The shared memory that holds a mapped tensor's elements, or NULL.
};
