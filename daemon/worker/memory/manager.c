#include "daemon/worker/memory/manager.h"

void memory_manager_init(struct memory_manager *memory, struct worker *worker) {
    *memory = (struct memory_manager){worker, pool_new(worker->device), constants_new()};
    staging_init(&memory->staging, worker->device);
}

void memory_manager_deinit(struct memory_manager *memory) {
    pool_free(memory->pool);
    staging_deinit(&memory->staging);
    constants_free(memory->constants);
}

// Linux allows a process about 65,000 mappings, and threads and malloc need some.
bool memory_count_mapping(struct memory_manager *memory, struct error *error) {
    enum { MAX_MAPPINGS = 48 << 10 };
    return ++memory->mappings <= MAX_MAPPINGS ||
           error_set(error, CLD_BUSY,
                     "the device's worker has too many pieces of shared memory and of constants");
}

struct supply memory_supply(const struct memory_manager *memory, size_t wanted) {
    size_t spare = pool_spare_bytes(memory->pool);
    struct supply supply = device_supply(memory->worker->device, wanted - MIN(wanted, spare));
    supply.free += spare;
    return supply;
}

size_t memory_available(const struct memory_manager *memory) {
    return memory_supply(memory, 0).free;
}
