// The memory of one worker: on the device, and on the host for data that travels.
#pragma once

#include "daemon/worker/memory/constants.h"
#include "daemon/worker/memory/pool.h"
#include "daemon/worker/memory/staging.h"

// A cache that is kept only for speed, and gives memory back on demand.
struct shrinker {
    void (*shrink)(struct shrinker *shrinker);
};

struct memory_manager {
    struct worker *worker;
    struct pool *pool;
    struct constants *constants;
    struct staging staging;
    struct shrinker *host_shrinker;
    size_t pinned_bytes;
    size_t mappings;     // Of shared memory and of constants.
    bool may_have_freed; // Outside any job, since the jobs that await memory were last woken.
};

void memory_manager_init(struct memory_manager *memory, struct worker *worker);
void memory_manager_deinit(struct memory_manager *memory);

// Counts one more mapping, even if that is one too many.
bool memory_count_mapping(struct memory_manager *memory, struct error *error);
// As device_supply, with the pool's spare blocks counted as free.
struct supply memory_supply(const struct memory_manager *memory, size_t wanted);
// The bytes of the device that can be had without evicting anything.
size_t memory_available(const struct memory_manager *memory);
