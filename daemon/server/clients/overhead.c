#include "daemon/server/clients/overhead.h"

#include <inttypes.h>

#include "daemon/base/headroom.h"
#include "daemon/server/clients/connection.h"
#include "daemon/server/io/descriptors.h"

// Estimates, for the server and a worker together. Each keeps a copy of a request under way.
enum { CONNECTION_BYTES = 8 << 10, OBJECT_BYTES = 1 << 10, JOB_BYTES = 12 << 10, COPIES = 2 };

static uint64_t object_count(const struct objects *objects) {
    uint64_t count = 0;
    for (int kind = 0; kind < OBJECT_KIND_COUNT; kind++) count += objects->counts[kind];
    return count;
}

void footprint_deinit(struct footprint *footprint) {
    if (!footprint->account) return;
    footprint->account->overhead -= footprint->bytes;
    footprint->account->job_overhead -= footprint->job_bytes;
    footprint->account->descriptors -= footprint->descriptors;
    footprint->account->remote_connections -= footprint->is_remote;
    *footprint = (struct footprint){0};
}

void footprint_update(struct connection *connection) {
    const struct objects *objects = &connection->objects;
    uint64_t job_bytes = JOB_BYTES * (uint64_t)objects->unanswered_counts[OBJECT_JOB] +
                         COPIES * objects->unanswered_bytes;
    struct footprint now = {
        connection->identity.account,
        CONNECTION_BYTES + endpoint_buffered_bytes(connection->endpoint) +
            OBJECT_BYTES * object_count(objects) + job_bytes,
        job_bytes, 1 + objects->shared_fd_count + endpoint_descriptors(connection->endpoint),
        connection->remote != NULL};
    if (now.bytes > connection->footprint.bytes)
        headroom_note_allocated(now.bytes - connection->footprint.bytes);
    footprint_deinit(&connection->footprint);
    connection->footprint = now;
    now.account->overhead += now.bytes;
    now.account->job_overhead += now.job_bytes;
    now.account->descriptors += now.descriptors;
    now.account->remote_connections += now.is_remote;
}

static uint64_t descriptors_of(const struct account *account) {
    return account->descriptors + account->buffers;
}

static bool leaves_reserve(const struct account *account, struct supply supply, uint64_t held,
                           uint64_t count) {
    bool unlimited = account->policy.limits[RESOURCE_CONNECTIONS] == UNLIMITED;
    return count + (unlimited ? 0 : account_only_reserve(supply.capacity, held)) <= supply.free;
}

bool footprint_admit_remote(const struct accounts *accounts, const struct account *account,
                            struct error *error) {
    struct supply supply = {MAX_REMOTE_CONNECTIONS, MAX_REMOTE_CONNECTIONS};
    for (size_t i = 0; i < accounts->all.count; i++)
        supply.free -= MIN(supply.free, accounts->all.items[i]->remote_connections);
    return leaves_reserve(account, supply, account->remote_connections, 1) ||
           error_set(error, CLD_BUSY,
                     "this user or tenant has %u remote connections, and the last %" PRIu64
                     " are kept for others",
                     account->remote_connections, supply.free);
}

bool footprint_admit_descriptors(const struct accounts *accounts, const struct account *account,
                                 size_t count, struct error *error) {
    uint64_t capacity = descriptors_capacity(), free = capacity, held = descriptors_of(account);
    for (size_t i = 0; i < accounts->all.count; i++)
        free -= MIN(free, descriptors_of(accounts->all.items[i]));
    return leaves_reserve(account, (struct supply){capacity, free}, held, count) ||
           error_set(error, CLD_BUSY,
                     "the daemon is short of descriptors: this user or tenant holds %" PRIu64
                     ", and the last %" PRIu64 " are kept for others",
                     held, free);
}

bool footprint_admit(struct connection *connection, uint64_t size, bool is_job, const char *what,
                     struct error *error) {
    const struct account *account = connection->identity.account;
    struct holder holder = {connection->footprint.bytes + connection->objects.host_bytes,
                            account->overhead + account->used[RESOURCE_HOST_MEMORY],
                            account->job_overhead, is_job,
                            account->policy.limits[RESOURCE_HOST_MEMORY] == UNLIMITED};
    return headroom_take(HOST_HEAP, size, &holder, what, error);
}

// With a quarter of the account's reserve, so that requests fail well before connections close.
bool footprint_can_bear(const struct connection *connection, uint64_t size, const char *what,
                        struct error *error) {
    struct holder holder = {.account = connection->identity.account->overhead / 4};
    return headroom_take(HOST_HEAP, size, &holder, what, error);
}

bool footprint_can_bear_object(const struct connection *connection, struct error *error) {
    enum { FEW = 1024 };
    return connection->objects.spent_count <= FEW ||
           footprint_can_bear(
               connection, OBJECT_BYTES,
               "the client does not release what has ended or failed, and one more handle", error);
}
