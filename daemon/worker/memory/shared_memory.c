#include "daemon/worker/memory/shared_memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/base/deferred_free.h"
#include "daemon/base/headroom.h"
#include "daemon/worker/memory/pressure.h"

struct shared_memory *shared_memory_new(struct memory_manager *manager,
                                        struct worker_client *client, int fd, size_t size) {
    enum { MAX_SHARES = 16384 };
    struct worker_account *account = client->account;
    struct device *device = manager->worker->device;
    struct shared_memory *shared = allocate(1, sizeof *shared);
    *shared = (struct shared_memory){manager, account, 1};
    account->references++;
    if (++account->shares > MAX_SHARES)
        error_set(&shared->error, CLD_OVER_QUOTA,
                  "a user or tenant may have %d pieces of shared memory in use on a device",
                  MAX_SHARES);
    if (!memory_count_mapping(manager, &shared->error) ||
        !pressure_admit(manager, HOST_ADDRESS, size, holder_of(client, false), "the shared memory",
                        &shared->error))
        return shared;
    void *bytes = mmap(NULL, MAX(size, 1), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED) {
        error_set(&shared->error, errno == ENOMEM ? CLD_NO_MEMORY : CLD_INVALID,
                  "cannot map the shared memory: %s", strerror(errno));
        return shared;
    }
    shared->bytes = bytes;
    shared->size = size;
    account->mapped += size;
    // If the driver declines, say for the size, the data is copied as for any other device.
    if (device_info(device)->works_in_host_memory)
        shared->memory = memory_wrap(device, bytes, size, &(struct error){0});
    return shared;
}

static void pin(struct task *task) {
    struct shared_memory *shared = CONTAINER(task, struct shared_memory, task);
    shared->pin = memory_pin(shared->manager->worker->device, shared->bytes, shared->size);
}

static void finish_pinning(struct task *task) {
    struct shared_memory *shared = CONTAINER(task, struct shared_memory, task);
    if (shared->pin) shared->pinning = PIN_DONE;
    shared_memory_unref(shared);
}

// Pinning costs as much as one transfer does, and the system can never page pinned memory out.
void shared_memory_use(struct shared_memory *shared, struct worker_client *client) {
    struct memory_manager *manager = shared->manager;
    if (shared->pinning != PIN_NONE || shared->memory || ++shared->uses < 2 ||
        shared->size <= INLINE_DATA_LIMIT ||
        manager->pinned_bytes + shared->size > host_memory_capacity() / 8 ||
        !pressure_is_low_after(shared->size))
        return;
    shared->pinning = PIN_REQUESTED;
    manager->pinned_bytes += shared->size;
    shared->task = (struct task){.run = pin, .finish = finish_pinning};
    tasks_add(manager->worker->tasks, &shared_memory_ref(shared)->task, client);
}

struct shared_memory *shared_memory_ref(struct shared_memory *shared) {
    shared->references++;
    return shared;
}

static void release(void *object) {
    struct shared_memory *shared = object;
    memory_free(shared->pin);
    memory_free(shared->memory);
    deferred_unmap(shared->bytes, MAX(shared->size, 1));
    free(shared);
}

void shared_memory_unref(struct shared_memory *shared) {
    if (!shared || --shared->references) return;
    if (shared->pinning != PIN_NONE) shared->manager->pinned_bytes -= shared->size;
    shared->manager->mappings--;
    shared->account->shares--;
    shared->account->mapped -= shared->size;
    account_unref(shared->account);
    deferred_free(release, shared, shared->size);
}
