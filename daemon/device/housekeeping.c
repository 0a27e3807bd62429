#include "daemon/device/housekeeping.h"

#include <malloc.h>
#include <stdlib.h>

#include "daemon/base/clock.h"
#include "daemon/device/clblast_calls.h"
#include "daemon/device/compiler_pool.h"
#include "daemon/device/device_internal.h"
#include "daemon/device/loaded_programs.h"

#define PERIOD_NS (2 * SECOND_NS)

struct housekeeping {
    struct device *device;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t stop;
    bool stopping;
    uint64_t allocations; // What end_idle_compilers counted last time.
    uint64_t activity;    // What trim_heaps counted last time.
    bool has_trimmed;
};

// A number that changes whenever memory is taken or given back on the device.
static uint64_t memory_changes(const struct device *device) {
    return device->memory_ids + device->memory;
}

// While NVIDIA's driver destroys a context, other processes can launch, but not allocate or free.
static void end_idle_compilers(struct housekeeping *housekeeping) {
    struct device *device = housekeeping->device;
    uint64_t allocations = memory_changes(device) + blas_queued_blocks();
    bool allocates = allocations != housekeeping->allocations;
    compiler_pool_end_idle(device->compilers, allocates && device->info.nvidia_capability);
    housekeeping->allocations = allocations;
}

// Each thread's heap keeps what was freed in it. Trimming locks the heaps, and the next plan would
// fault the pages in again, so trimming waits until the worker is quiet.
static void trim_heaps(struct housekeeping *housekeeping) {
    const struct device *device = housekeeping->device;
    uint64_t activity = memory_changes(device) + device->kernel_requests;
    bool is_quiet = activity == housekeeping->activity;
    if (is_quiet && !housekeeping->has_trimmed) malloc_trim(0);
    housekeeping->has_trimmed = is_quiet;
    housekeeping->activity = activity;
}

static void *run_housekeeping(void *argument) {
    struct housekeeping *housekeeping = argument;
    struct device *device = housekeeping->device;
    pthread_mutex_lock(&housekeeping->lock);
    while (!housekeeping->stopping) {
        if (condition_wait_for(&housekeeping->stop, &housekeeping->lock, PERIOD_NS)) continue;
        scratch_check(&device->scratch, &(struct error){0});
        end_idle_compilers(housekeeping);
        loaded_programs_trim(device->programs);
        disk_cache_maintain(device->cache);
        trim_heaps(housekeeping);
    }
    pthread_mutex_unlock(&housekeeping->lock);
    return NULL;
}

struct housekeeping *housekeeping_start(struct device *device, struct error *error) {
    struct housekeeping *housekeeping = allocate(1, sizeof *housekeeping);
    *housekeeping =
        (struct housekeeping){device, .lock = PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    if (!pthread_create(&housekeeping->thread, NULL, run_housekeeping, housekeeping))
        return housekeeping;
    error_set(error, CLD_INTERNAL, "cannot start a thread");
    free(housekeeping);
    return NULL;
}

void housekeeping_stop(struct housekeeping *housekeeping) {
    if (!housekeeping) return;
    pthread_mutex_lock(&housekeeping->lock);
    housekeeping->stopping = true;
    pthread_cond_signal(&housekeeping->stop);
    pthread_mutex_unlock(&housekeeping->lock);
    pthread_join(housekeeping->thread, NULL);
    free(housekeeping);
}
