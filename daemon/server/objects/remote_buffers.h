// Memory that the server holds for remote clients, who cannot pass memfds of their own. A buffer
// stands behind shared memory, a blob of constants, or a job's output on its way to the client.
//
// A blob that was sent whole is cached by its digest, for its own account alone: while something
// uses it, and then for a while if the account's quota has room. The digest is taken on trust. A
// false digest misleads only that account, since workers hash constants for themselves.
#pragma once

#include <uv.h>

#include "daemon/server/objects/charges.h"
#include "proto/channel.h"

struct buffer_store;

struct remote_buffer {
    struct buffer_store *store;
    struct account *account;
    unsigned references;
    int fd; // -1 if the buffer only reserves memory.
    uint64_t size;
    struct charge *charge; // The account's quota for the memory. NULL for a blob.

    // For shared memory only.
    uint32_t handle;
    uint64_t latest_job; // The serial number of the last job that took a reference.

    // For a blob only.
    struct charges charges; // The handles and programs that use the blob pay for it.
    uint64_t filled, idle_since_ms;
    bool has_digest, is_cached;
    struct digest digest;
    TAILQ_ENTRY(remote_buffer) link;
};

struct buffer_store {
    TAILQ_HEAD(blob_cache, remote_buffer) cache; // Idle blobs are in the order of their last use.
    uint64_t bytes, limit;                       // Over all accounts, whatever their quotas.
    uint64_t keep_ms;                            // How long an idle blob stays cached.
    uv_timer_t expiry;
};

void buffer_store_start(struct buffer_store *store, uv_loop_t *loop, uint64_t keep_ms);
// No buffer may be in use any more.
void buffer_store_stop(struct buffer_store *store);
// A new reference to a cached blob, or NULL.
struct remote_buffer *buffer_store_find_blob(struct buffer_store *store,
                                             const struct account *account,
                                             const struct digest *digest, uint64_t size);

// A buffer with no memfd, which only charges for memory that is held elsewhere.
struct remote_buffer *remote_buffer_reserve(struct buffer_store *store, struct account *account,
                                            uint64_t size, struct error *error);
// A buffer with a memfd of zeros, which is sealed against resizing.
struct remote_buffer *remote_buffer_new(struct buffer_store *store, struct account *account,
                                        uint64_t size, struct error *error);
struct remote_buffer *remote_buffer_ref(struct remote_buffer *buffer);
// Drops a reference, and clears the pointer.
void remote_buffer_drop(struct remote_buffer **pointer);
// Adds a duplicate of the buffer's memfd to a request's frame, as if the client had sent it along.
bool remote_buffer_attach(const struct remote_buffer *buffer, struct frame *frame,
                          struct error *error);

static inline bool remote_buffer_is_whole(const struct remote_buffer *blob) {
    return blob->filled == blob->size;
}
// Charges a holder of the blob. An account pays once, however many of its clients hold the blob.
struct charge *remote_buffer_charge(struct remote_buffer *blob, struct account *account,
                                    struct error *error);
// Seals a whole blob against writing, and caches it.
bool remote_buffer_seal(struct remote_buffer *blob, struct error *error);
