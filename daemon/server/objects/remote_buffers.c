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

static void buffer_free(struct buffer *buffer) {
    if (buffer->remembered) TAILQ_REMOVE(&buffer->stock->remembered, buffer, link);
    buffer->stock->bytes -= buffer->size;
    buffer->account->buffers--;
    buffer->account->buffer_bytes -= buffer->size;
    charge_drop(&buffer->charge);
    charges_deinit(&buffer->charges);
    deferred_close(buffer->fd);
    free(buffer);
}

// Forgetting

// Frees the blobs that were idle by then, oldest first, until at most `bytes` are held. Returns the
// oldest idle one that is left.
static struct buffer *forget(struct buffers *stock, uint64_t idle_by_ms, uint64_t bytes) {
    for (struct buffer *blob = TAILQ_FIRST(&stock->remembered), *next; blob; blob = next) {
        next = TAILQ_NEXT(blob, link);
        if (blob->references) continue;
        if (blob->idle_since_ms > idle_by_ms || stock->bytes <= bytes) return blob;
        buffer_free(blob);
    }
    return NULL;
}

// An account's idle blobs get what its quota has left, and the newest come first.
static void fit_to_quota(struct buffers *stock, const struct account *account) {
    uint64_t limit = account->policy.limits[RESOURCE_HOST_MEMORY];
    uint64_t room = limit - MIN(limit, account->used[RESOURCE_HOST_MEMORY]), count = 0;
    for (struct buffer *blob = TAILQ_LAST(&stock->remembered, blobs), *next; blob; blob = next) {
        next = TAILQ_PREV(blob, blobs, link);
        if (blob->references || blob->account != account) continue;
        if (blob->size > room || ++count > MAX_IDLE_BLOBS) buffer_free(blob);
        else room -= blob->size;
    }
}

static void on_expiry(uv_timer_t *timer) {
    struct buffers *stock = timer->data;
    uint64_t now = uv_now(timer->loop);
    const struct buffer *oldest = forget(stock, now - MIN(now, stock->keep_ms), 0);
    if (oldest) uv_timer_start(timer, on_expiry, oldest->idle_since_ms + stock->keep_ms - now, 0);
}

void buffers_start(struct buffers *stock, uv_loop_t *loop, uint64_t keep_ms) {
    *stock = (struct buffers){.limit = host_memory_capacity() / 2, .keep_ms = keep_ms};
    TAILQ_INIT(&stock->remembered);
    uv_timer_init(loop, &stock->expiry);
    stock->expiry.data = stock;
}

void buffers_stop(struct buffers *stock) {
    forget(stock, UINT64_MAX, 0);
    uv_close((uv_handle_t *)&stock->expiry, NULL);
}

// Making and holding

static bool make_room(struct buffers *stock, const struct account *account, uint64_t size,
                      struct error *error) {
    fit_to_quota(stock, account);
    if (account->buffers >= MAX_BUFFERS)
        return error_set(error, CLD_OVER_QUOTA,
                         "the remote clients of a user or tenant may hold %d pieces of memory",
                         MAX_BUFFERS);
    bool unlimited = account->policy.limits[RESOURCE_HOST_MEMORY] == UNLIMITED;
    uint64_t reserve =
        unlimited ? 0 : account_only_reserve(stock->limit, account->buffer_bytes + size);
    uint64_t most = stock->limit - reserve;
    if (size <= most) forget(stock, UINT64_MAX, most - size);
    return size <= most - MIN(most, stock->bytes) ||
           error_set(error, CLD_NO_MEMORY,
                     "this needs %" PRIu64 " bytes; all remote clients together have %" PRIu64
                     ", of which %" PRIu64 " are in use and %" PRIu64 " are kept for others",
                     size, stock->limit, stock->bytes, reserve);
}

struct buffer *buffer_reserve(struct buffers *stock, struct account *account, uint64_t size,
                              struct error *error) {
    struct charge *charge = charge_new(account, RESOURCE_HOST_MEMORY, size, NULL, error);
    if (!charge || !make_room(stock, account, size, error)) {
        charge_drop(&charge);
        return NULL;
    }
    stock->bytes += size;
    account->buffers++;
    account->buffer_bytes += size;
    return duplicate(&(struct buffer){stock, account, 1, -1, size, charge}, sizeof(struct buffer));
}

struct buffer *buffer_new(struct buffers *stock, struct account *account, uint64_t size,
                          struct error *error) {
    struct buffer *buffer = buffer_reserve(stock, account, size, error);
    if (!buffer) return NULL;
    buffer->fd = memfd_create("cld-remote", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (buffer->fd < 0 || descriptor_is_reserved(buffer->fd))
        error_set(error, CLD_BUSY, "the daemon is out of descriptors");
    else if (ftruncate(buffer->fd, (off_t)size) < 0 ||
             fcntl(buffer->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0)
        error_set(error, CLD_NO_MEMORY, "the daemon cannot make memory: %s", strerror(errno));
    if (error->status) buffer_drop(&buffer);
    return buffer;
}

struct buffer *buffer_ref(struct buffer *buffer) {
    buffer->references++;
    return buffer;
}

void buffer_drop(struct buffer **pointer) {
    struct buffer *buffer = *pointer;
    *pointer = NULL;
    if (!buffer || --buffer->references) return;
    if (!buffer->remembered) {
        buffer_free(buffer);
        return;
    }
    struct buffers *stock = buffer->stock;
    buffer->idle_since_ms = uv_now(stock->expiry.loop);
    TAILQ_REMOVE(&stock->remembered, buffer, link);
    TAILQ_INSERT_TAIL(&stock->remembered, buffer, link);
    fit_to_quota(stock, buffer->account);
    uv_timer_start(&stock->expiry, on_expiry, 0, 0);
}

// Blobs

static struct buffer *find(struct buffers *stock, const struct account *account,
                           const struct digest *digest, uint64_t size) {
    struct buffer *blob;
    TAILQ_FOREACH (blob, &stock->remembered, link)
        if (blob->account == account && blob->size == size && digest_equal(&blob->digest, digest))
            break;
    return blob;
}

struct charge *buffer_charge(struct buffer *blob, struct account *account, struct error *error) {
    return charge_new(account, RESOURCE_HOST_MEMORY, blob->size, &blob->charges, error);
}

bool buffer_seal(struct buffer *blob, struct error *error) {
    if (fcntl(blob->fd, F_ADD_SEALS, F_SEAL_WRITE) < 0)
        return error_set(error, CLD_INTERNAL, "cannot seal a blob: %s", strerror(errno));
    blob->remembered =
        blob->has_digest && !find(blob->stock, blob->account, &blob->digest, blob->size);
    if (blob->remembered) TAILQ_INSERT_TAIL(&blob->stock->remembered, blob, link);
    return true;
}

struct buffer *buffers_recall(struct buffers *stock, const struct account *account,
                              const struct digest *digest, uint64_t size) {
    struct buffer *blob = find(stock, account, digest, size);
    return blob ? buffer_ref(blob) : NULL;
}
