#include "daemon/server/objects/remote_buffers.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/base/deferred_free.h"
#include "daemon/base/headroom.h"
#include "daemon/server/io/descriptors.h"

static void remote_buffer_free(struct remote_buffer *buffer) {
    if (buffer->is_cached) TAILQ_REMOVE(&buffer->store->cache, buffer, link);
    buffer->store->bytes -= buffer->size;
    buffer->account->buffers--;
    buffer->account->buffer_bytes -= buffer->size;
    charge_drop(&buffer->charge);
    charges_deinit(&buffer->charges);
    deferred_close(buffer->fd);
    free(buffer);
}

// Eviction

// Frees the blobs that were already idle at `idle_by_ms`, oldest first, until the store holds at
// most `bytes`. Returns the oldest idle blob that is left.
static struct remote_buffer *evict(struct buffer_store *store, uint64_t idle_by_ms,
                                   uint64_t bytes) {
    for (struct remote_buffer *blob = TAILQ_FIRST(&store->cache), *next; blob; blob = next) {
        next = TAILQ_NEXT(blob, link);
        if (blob->references) continue;
        if (blob->idle_since_ms > idle_by_ms || store->bytes <= bytes) return blob;
        remote_buffer_free(blob);
    }
    return NULL;
}

// Keeps as many of an account's idle blobs as fit in the unused part of its quota, newest first.
static void fit_to_quota(struct buffer_store *store, const struct account *account) {
    uint64_t limit = account->policy.limits[RESOURCE_HOST_MEMORY];
    uint64_t room = limit - MIN(limit, account->used[RESOURCE_HOST_MEMORY]), count = 0;
    for (struct remote_buffer *blob = TAILQ_LAST(&store->cache, blob_cache), *next; blob;
         blob = next) {
        next = TAILQ_PREV(blob, blob_cache, link);
        if (blob->references || blob->account != account) continue;
        if (blob->size > room || ++count > MAX_IDLE_BLOBS) remote_buffer_free(blob);
        else room -= blob->size;
    }
}

static void on_expiry(uv_timer_t *timer) {
    struct buffer_store *store = timer->data;
    uint64_t now = uv_now(timer->loop);
    const struct remote_buffer *oldest = evict(store, now - MIN(now, store->keep_ms), 0);
    if (oldest) uv_timer_start(timer, on_expiry, oldest->idle_since_ms + store->keep_ms - now, 0);
}

void buffer_store_start(struct buffer_store *store, uv_loop_t *loop, uint64_t keep_ms) {
    *store = (struct buffer_store){.limit = host_memory_capacity() / 2, .keep_ms = keep_ms};
    TAILQ_INIT(&store->cache);
    uv_timer_init(loop, &store->expiry);
    store->expiry.data = store;
}

void buffer_store_stop(struct buffer_store *store) {
    evict(store, UINT64_MAX, 0);
    uv_close((uv_handle_t *)&store->expiry, NULL);
}

// Making and holding

static bool make_room(struct buffer_store *store, const struct account *account, uint64_t size,
                      struct error *error) {
    fit_to_quota(store, account);
    if (account->buffers >= MAX_BUFFERS)
        return error_set(error, CLD_OVER_QUOTA,
                         "the remote clients of a user or tenant may hold %d pieces of memory",
                         MAX_BUFFERS);
    bool unlimited = account->policy.limits[RESOURCE_HOST_MEMORY] == UNLIMITED;
    uint64_t reserve =
        unlimited ? 0 : account_only_reserve(store->limit, account->buffer_bytes + size);
    uint64_t most = store->limit - reserve;
    if (size <= most) evict(store, UINT64_MAX, most - size);
    return size <= most - MIN(most, store->bytes) ||
           error_set(error, CLD_NO_MEMORY,
                     "this needs %" PRIu64 " bytes; all remote clients together have %" PRIu64
                     ", of which %" PRIu64 " are in use and %" PRIu64 " are kept for others",
                     size, store->limit, store->bytes, reserve);
}

struct remote_buffer *remote_buffer_reserve(struct buffer_store *store, struct account *account,
                                            uint64_t size, struct error *error) {
    struct charge *charge = charge_new(account, RESOURCE_HOST_MEMORY, size, NULL, error);
    if (!charge || !make_room(store, account, size, error)) {
        charge_drop(&charge);
        return NULL;
    }
    store->bytes += size;
    account->buffers++;
    account->buffer_bytes += size;
    return duplicate(&(struct remote_buffer){store, account, 1, -1, size, charge},
                     sizeof(struct remote_buffer));
}

struct remote_buffer *remote_buffer_new(struct buffer_store *store, struct account *account,
                                        uint64_t size, struct error *error) {
    struct remote_buffer *buffer = remote_buffer_reserve(store, account, size, error);
    if (!buffer) return NULL;
    buffer->fd = memfd_create("cld-remote", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (buffer->fd < 0 || descriptor_is_reserved(buffer->fd))
        error_set(error, CLD_BUSY, "the daemon is out of descriptors");
    else if (ftruncate(buffer->fd, (off_t)size) < 0 ||
             fcntl(buffer->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0)
        error_set(error, CLD_NO_MEMORY, "the daemon cannot make memory: %s", strerror(errno));
    if (error->status) remote_buffer_drop(&buffer);
    return buffer;
}

struct remote_buffer *remote_buffer_ref(struct remote_buffer *buffer) {
    buffer->references++;
    return buffer;
}

void remote_buffer_drop(struct remote_buffer **pointer) {
    struct remote_buffer *buffer = *pointer;
    *pointer = NULL;
    if (!buffer || --buffer->references) return;
    if (!buffer->is_cached) {
        remote_buffer_free(buffer);
        return;
    }
    struct buffer_store *store = buffer->store;
    buffer->idle_since_ms = uv_now(store->expiry.loop);
    TAILQ_REMOVE(&store->cache, buffer, link);
    TAILQ_INSERT_TAIL(&store->cache, buffer, link);
    fit_to_quota(store, buffer->account);
    uv_timer_start(&store->expiry, on_expiry, 0, 0);
}

bool remote_buffer_attach(const struct remote_buffer *buffer, struct frame *frame,
                          struct error *error) {
    int fd = fcntl(buffer->fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0) return error_set(error, CLD_BUSY, "the daemon is out of descriptors");
    frame->fds[frame->fd_count++] = fd;
    return true;
}

// Blobs

static struct remote_buffer *find(struct buffer_store *store, const struct account *account,
                                  const struct digest *digest, uint64_t size) {
    struct remote_buffer *blob;
    TAILQ_FOREACH (blob, &store->cache, link)
        if (blob->account == account && blob->size == size && digest_equal(&blob->digest, digest))
            break;
    return blob;
}

struct charge *remote_buffer_charge(struct remote_buffer *blob, struct account *account,
                                    struct error *error) {
    return charge_new(account, RESOURCE_HOST_MEMORY, blob->size, &blob->charges, error);
}

bool remote_buffer_seal(struct remote_buffer *blob, struct error *error) {
    if (fcntl(blob->fd, F_ADD_SEALS, F_SEAL_WRITE) < 0)
        return error_set(error, CLD_INTERNAL, "cannot seal a blob: %s", strerror(errno));
    blob->is_cached =
        blob->has_digest && !find(blob->store, blob->account, &blob->digest, blob->size);
    if (blob->is_cached) TAILQ_INSERT_TAIL(&blob->store->cache, blob, link);
    return true;
}

struct remote_buffer *buffer_store_find_blob(struct buffer_store *store,
                                             const struct account *account,
                                             const struct digest *digest, uint64_t size) {
    struct remote_buffer *blob = find(store, account, digest, size);
    return blob ? remote_buffer_ref(blob) : NULL;
}
