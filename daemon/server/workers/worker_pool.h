// The devices, and the shared worker of each, which serves every client that brings no kernels.
#pragma once

#include "daemon/server/workers/quarantine.h"
#include "daemon/server/workers/supervisor.h"

// It starts as {0}, with no devices.
struct worker_pool {
    uv_loop_t *loop;
    Cld__Inventory *inventory;
    uint32_t device_count;
    struct supervisor *supervisors; // By device.
    uint64_t latest_client_id;
    struct quarantine quarantine;
};

// Takes ownership of the inventory, and starts a worker on each device. Each supervisor gets the
// same handlers and owner.
void worker_pool_start(struct worker_pool *pool, uv_loop_t *loop, Cld__Inventory *inventory,
                       const struct worker_settings *settings,
                       const struct supervisor_handlers *handlers, void *owner);
void worker_pool_stop(struct worker_pool *pool);
// After the loop has run out.
void worker_pool_deinit(struct worker_pool *pool);

static inline Cld__Device *worker_pool_device(const struct worker_pool *pool, uint32_t device) {
    return pool->inventory->entries[device]->device;
}

// Whether a device that a request names exists.
bool worker_pool_check_device(const struct worker_pool *pool, uint32_t device, struct error *error);
