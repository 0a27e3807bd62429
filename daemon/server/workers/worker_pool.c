#include "daemon/server/workers/worker_pool.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/base/processors.h"
#include "proto/unpack.h"

// The worker, its driver, the server and the client each take a processor while they poll. So long
// polling needs processors to spare, and a device whose kernels do not run on them.
static int32_t default_busy_wait(const Cld__Device *device) {
    enum { ENOUGH_PROCESSORS = 8, LONG_US = 5000, BRIEF_US = 200 };
    size_t processors = processor_count();
    if (processors < 2) return 0;
    bool spare =
        device->kind != CLD__DEVICE_KIND__DEVICE_KIND_CPU && processors >= ENOUGH_PROCESSORS;
    return spare ? LONG_US : BRIEF_US;
}

static struct worker_settings settings_for(const struct worker_pool *pool, uint32_t device,
                                           struct worker_settings settings) {
    const Cld__Inventory__Entry *entry = pool->inventory->entries[device];
    settings.icd_file = entry->icd_file;
    settings.device_identity = entry->identity;
    for (uint32_t other = 0; other < pool->device_count; other++)
        settings.host_sharers += pool->inventory->entries[other]->shares_host_memory;
    if (settings.busy_wait_us == BUSY_WAIT_AUTO)
        settings.busy_wait_us = default_busy_wait(entry->device);
    return settings;
}

void worker_pool_start(struct worker_pool *pool, uv_loop_t *loop, Cld__Inventory *inventory,
                       const struct worker_settings *settings,
                       const struct supervisor_handlers *handlers, void *owner) {
    if (inventory->n_entries > MAX_DEVICES)
        log_warning("using the best %d of %zu devices", MAX_DEVICES, inventory->n_entries);
    pool->loop = loop;
    pool->inventory = inventory;
    pool->device_count = (uint32_t)MIN(inventory->n_entries, MAX_DEVICES);
    pool->supervisors = allocate(pool->device_count, sizeof *pool->supervisors);
    for (uint32_t i = 0; i < pool->device_count; i++) {
        struct supervisor *supervisor = &pool->supervisors[i];
        Cld__Device *device = worker_pool_device(pool, i);
        *supervisor = (struct supervisor){i, settings_for(pool, i, *settings), handlers, owner};
        device->busy_wait_us = (uint32_t)supervisor->settings.busy_wait_us;
        log_info("device %" PRIu32 ": %s (%s)", i, device->name, device->platform);
        supervisor_start(supervisor, loop);
    }
}

void worker_pool_stop(struct worker_pool *pool) {
    for (uint32_t i = 0; i < pool->device_count; i++) supervisor_stop(&pool->supervisors[i]);
}

void worker_pool_deinit(struct worker_pool *pool) {
    free(pool->supervisors);
    message_free(pool->inventory);
}

bool worker_pool_check_device(const struct worker_pool *pool, uint32_t device,
                              struct error *error) {
    return device < pool->device_count ||
           error_set(error, CLD_INVALID, "there is no device %" PRIu32 ": the last is %" PRIu32,
                     device, pool->device_count - 1);
}
