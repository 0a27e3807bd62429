// The handles of one connection: which object each names, and which the daemon may forget.
#pragma once

#include "client/lib/error.h"

enum remote_kind { REMOTE_PROGRAM, REMOTE_TENSOR, REMOTE_MEMORY, REMOTE_BLOB, REMOTE_JOB };

// The first member of every object that has a counterpart in the daemon.
struct remote {
    enum remote_kind kind;
    uint32_t handle;   // 0 while the present connection does not know the object.
    size_t spill_size; // For a program or tensor: the bytes that its large outputs last needed.
};

// Starts as {0}. The three arrays have one capacity, so giving up a handle cannot fail.
struct handles {
    struct remote **objects; // Indexed by handle - 1.
    uint32_t *unused;
    uint32_t *released; // Unused handles whose release goes with the next request.
    size_t count, unused_count, released_count, capacity;
};

bool handles_add(struct handles *handles, struct remote *object, struct error *error);
// NULL unless the handle names an object of that kind.
void *handles_find(const struct handles *handles, uint32_t handle, enum remote_kind kind);
// Gives up the object's handle, if it has one.
void handles_release(struct handles *handles, struct remote *object);
// Frees a handle without sending a release, because the daemon does not hold it.
void handles_withdraw(struct handles *handles, struct remote *object);
void handles_deinit(struct handles *handles);
