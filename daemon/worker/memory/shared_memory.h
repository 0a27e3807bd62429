// A client's memfd, mapped into the worker so that tensors travel without a copy.
#pragma once

#include "daemon/worker/core/tasks.h"
#include "daemon/worker/memory/manager.h"

struct shared_memory {
    struct memory_manager *manager;
    struct worker_account *account;
    unsigned references, uses;
    struct error error; // Why it could not be mapped.
    char *bytes;
    size_t size;
    struct memory *memory; // The same bytes, where kernels can work in them. Otherwise NULL.

    enum { PIN_NONE, PIN_REQUESTED, PIN_DONE } pinning;
    struct memory *pin; // Set by the task.
    struct task task;
};

// Borrows `fd`. Never NULL: a failure is in the result's error.
struct shared_memory *shared_memory_new(struct memory_manager *manager,
                                        struct worker_client *client, int fd, size_t size);
struct shared_memory *shared_memory_ref(struct shared_memory *shared);
void shared_memory_unref(struct shared_memory *shared);
// Call it for each job that uses the memory. Memory that is used again gets pinned.
void shared_memory_use(struct shared_memory *shared, struct worker_client *client);

// Whether the device reaches the memory by itself, which makes transfers fast.
static inline bool shared_memory_is_pinned(const struct shared_memory *shared) {
    return shared->pinning == PIN_DONE;
}
