// The private workers of a client that brings its own kernels: one for each device, sandboxed,
// started on demand, and killed when the client leaves.
#pragma once

#include "daemon/server/workers/identity.h"

// It starts as {0}.
LIST_HEAD(private_worker_list, private_workers);

struct private_workers {
    struct private_worker_list *list;
    LIST_ENTRY(private_workers) link;
    struct identity *client;
    void *owner;
    struct charge *charge;
    struct arena arena;
    struct supervisor_handlers handlers;
    uint32_t running;                // The supervisors that have yet to stop.
    struct supervisor supervisors[]; // By device. Their owner is this structure.
};

// Sends all of the client's later orders to workers of its own. NULL if its quota has no room for
// them. The `stopped` handler is not the caller's to set.
struct private_workers *private_workers_start(struct private_worker_list *list,
                                              struct identity *client,
                                              const struct supervisor_handlers *handlers,
                                              void *owner, struct error *error);
// Kills the workers. No handler runs afterwards, and the structure frees itself. Accepts NULL.
void private_workers_stop(struct private_workers *workers);

// Records the device memory that one of the workers says it holds.
void private_workers_set_memory(struct private_workers *workers, uint32_t device, uint64_t bytes);
// Sends an account's limits to all its workers on a device, the shared worker and the private ones.
void broadcast_account_limits(const struct worker_pool *pool,
                              const struct private_worker_list *list, const struct account *account,
                              uint32_t device);
