#include "daemon/server/clients/overhead.h"

#include <inttypes.h>

#include "daemon/base/headroom.h"
#include "daemon/server/io/descriptors.h"

// Estimates, for the server and a worker together. Each keeps a copy of a pending request.
enum { CONNECTION_BYTES = 8 << 10, OBJECT_BYTES = 1 << 10, JOB_BYTES = 16 << 10, COPIES = 2 };

static uint64_t object_count(const struct handle_table *handles) {
    uint64_t count = 0;
    for (int kind = 0; kind < OBJECT_KIND_COUNT; kind++) count += handles->counts[kind];
    return count;
}

void overhead_deinit(struct overhead *overhead) {
    if (!overhead->account) return;
    overhead->account->overhead -= overhead->bytes;
    overhead->account->job_overhead -= overhead->job_bytes;
    overhead->account->descriptors -= overhead->descriptors;
    overhead->account->remote_connections -= overhead->is_remote;
    *overhead = (struct overhead){0};
}

void overhead_update(struct overhead *overhead, struct account *account,
                     const struct handle_table *handles, const struct endpoint *endpoint,
                     bool is_remote) {
    uint64_t job_bytes =
        JOB_BYTES * (uint64_t)handles->pending_counts[OBJECT_JOB] + COPIES * handles->pending_bytes;
    struct overhead now = {account,
                           CONNECTION_BYTES + endpoint_buffered_bytes(endpoint) +
                               OBJECT_BYTES * object_count(handles) + job_bytes,
                           job_bytes, 1 + handles->shared_fd_count + endpoint_descriptors(endpoint),
                           is_remote};
    if (now.bytes > overhead->bytes) headroom_note_allocated(now.bytes - overhead->bytes);
    overhead_deinit(overhead);
    *overhead = now;
    account->overhead += now.bytes;
    account->job_overhead += now.job_bytes;
    account->descriptors += now.descriptors;
    account->remote_connections += now.is_remote;
}

static uint64_t descriptors_of(const struct account *account) {
    return account->descriptors + account->buffers;
}

static bool leaves_reserve(const struct account *account, struct supply supply, uint64_t held,
                           uint64_t count) {
    bool unlimited = account->policy.limits[RESOURCE_CONNECTIONS] == UNLIMITED;
    return count + (unlimited ? 0 : account_only_reserve(supply.capacity, held)) <= supply.free;
}

bool overhead_admit_remote(const struct accounts *accounts, const struct account *account,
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

bool overhead_admit_descriptors(const struct accounts *accounts, const struct account *account,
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

bool overhead_admit_memory(const struct account *account, uint64_t client_bytes, uint64_t size,
                           bool is_job, const char *what, struct error *error) {
    struct holder holder = {client_bytes, account->overhead + account->used[RESOURCE_HOST_MEMORY],
                            account->job_overhead, is_job,
                            account->policy.limits[RESOURCE_HOST_MEMORY] == UNLIMITED};
    return headroom_take(HOST_HEAP, size, &holder, what, error);
}

// Keeps only a quarter of the account's reserve, so requests fail well before connections close.
static bool tolerates(const struct account *account, uint64_t size, const char *what,
                      struct error *error) {
    struct holder holder = {.account = account->overhead / 4};
    return headroom_take(HOST_HEAP, size, &holder, what, error);
}

// A large frame is held as it came, then unpacked, and then packed again for its worker.
bool overhead_tolerates_frame(const struct account *account, uint64_t size, struct error *error) {
    enum { FRAME_COPIES = 4 };
    return tolerates(account, FRAME_COPIES * size, "it", error);
}

bool overhead_tolerates_handle(const struct account *account, const struct handle_table *handles,
                               struct error *error) {
    enum { FEW = 1024 };
    return handles->spent_count <= FEW ||
           tolerates(account, OBJECT_BYTES,
                     "the client does not release what has ended or failed, and one more handle",
                     error);
}
