#include "daemon/server/workers/private_workers.h"

#include <stdlib.h>
#include <string.h>

// Device memory

void broadcast_account_limits(const struct worker_pool *pool,
                              const struct private_worker_list *list, const struct account *account,
                              uint32_t device) {
    send_account_limits(&pool->supervisors[device], account);
    const struct private_workers *workers;
    LIST_FOREACH (workers, list, link) {
        const struct supervisor *supervisor = &workers->supervisors[device];
        // A worker that reads nothing must not make the server queue without end.
        if (workers->client->account == account && workers->client->joined & DEVICE_BIT(device) &&
            endpoint_backlog(supervisor->link) < MAX_BACKLOG_BYTES)
            send_account_limits(supervisor, account);
    }
}

void private_workers_set_memory(struct private_workers *workers, uint32_t device, uint64_t bytes) {
    const struct worker_pool *pool = workers->client->pool;
    struct account *account = workers->client->account;
    uint64_t *held = &workers->supervisors[device].private_memory;
    bytes = MIN(bytes, worker_pool_device(pool, device)->memory);
    if (bytes == *held) return;
    account->private_memory[device] += bytes - *held;
    *held = bytes;
    if (account_limits_device_memory(account))
        broadcast_account_limits(pool, workers->list, account, device);
}

// Starting and stopping

// Each account has kernel caches of its own, so that it cannot plant a binary for another account.
// Native code gets a separate cache, so that it cannot plant a binary for a less confined worker.
// A tenant's name could be a path, and so is hashed.
static const char *cache_of(struct arena *arena, const char *folder, const struct account *account,
                            bool native) {
    folder = arena_format(arena, "%s/%s", folder, native ? "cpu" : "gpu");
    if (!*account->tenant) return arena_format(arena, "%s-user-%u", folder, account->uid);
    struct digest name = digest_of(account->tenant, strlen(account->tenant));
    const char *path = arena_format(arena, "%s-tenant-", folder);
    for (size_t i = 0; i < sizeof name.bytes / 2; i++)
        path = arena_format(arena, "%s%02x", path, name.bytes[i]);
    return path;
}

static struct worker_settings settings_for(struct private_workers *workers, uint32_t device) {
    const struct identity *client = workers->client;
    struct worker_settings settings = client->pool->supervisors[device].settings;
    Cld__DeviceKind kind = worker_pool_device(client->pool, device)->kind;
    bool native = kind != CLD__DEVICE_KIND__DEVICE_KIND_GPU &&
                  kind != CLD__DEVICE_KIND__DEVICE_KIND_ACCELERATOR;
    settings.privacy = native ? PRIVACY_HOST_CODE : PRIVACY_DEVICE_CODE;
    settings.trusted = client->is_administrator;
    settings.cache_dir = cache_of(&workers->arena, settings.cache_dir, client->account, native);
    return settings;
}

static void on_stopped(struct supervisor *supervisor) {
    struct private_workers *workers = supervisor->owner;
    if (--workers->running) return;
    arena_deinit(&workers->arena);
    free(workers);
}

struct private_workers *private_workers_start(struct private_worker_list *list,
                                              struct identity *client,
                                              const struct supervisor_handlers *handlers,
                                              void *owner, struct error *error) {
    const struct worker_pool *pool = client->pool;
    struct charge *charge =
        charge_new(client->account, RESOURCE_HOST_MEMORY, PRIVATE_CLIENT_BYTES, NULL, error);
    if (!charge) return NULL;

    struct private_workers *workers =
        allocate(1, sizeof *workers + pool->device_count * sizeof *workers->supervisors);
    *workers = (struct private_workers){.list = list,
                                        .client = client,
                                        .owner = owner,
                                        .charge = charge,
                                        .handlers = *handlers,
                                        .running = pool->device_count};
    workers->handlers.stopped = on_stopped;
    LIST_INSERT_HEAD(list, workers, link);
    client->supervisors = workers->supervisors;
    client->account->private_clients++;
    for (uint32_t device = 0; device < pool->device_count; device++) {
        workers->supervisors[device] =
            (struct supervisor){device, settings_for(workers, device), &workers->handlers, workers};
        supervisor_start(&workers->supervisors[device], pool->loop);
    }
    return workers;
}

void private_workers_stop(struct private_workers *workers) {
    if (!workers) return;
    LIST_REMOVE(workers, link);
    for (uint32_t device = 0; device < workers->client->pool->device_count; device++) {
        private_workers_set_memory(workers, device, 0);
        supervisor_stop(&workers->supervisors[device]);
    }
    workers->client->account->private_clients--;
    charge_drop(&workers->charge);
    workers->client = workers->owner = NULL;
}
