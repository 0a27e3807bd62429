// Memory that the server holds for remote clients, who cannot pass memfds of their own.
//
// A blob that was sent whole is remembered by its digest, for its own account alone: while
// something uses it, and then for a while if the account's quota has room. The digest is taken on
// trust. A false one misleads only that account, since workers hash constants for themselves.
#pragma once

#include <uv.h>

#include "daemon/server/objects/accounts.h"

struct buffer {
    struct buffers *stock;
    struct account *account;
    unsigned references;
    int fd; // Or -1.
    uint64_t size;
    struct charge *charge; // A blob has none: its handles and programs pay.

    // Of shared memory.
    uint32_t handle;
    uint64_t latest_job; // The serial of the last that took a reference.

    // Of a blob.
    struct charges charges;
    uint64_t filled, idle_since_ms;
    bool has_digest, remembered;
    struct digest digest;
    TAILQ_ENTRY(buffer) link;
};

struct buffers {
    TAILQ_HEAD(blobs, buffer) remembered; // The idle ones are in the order in which they became so.
    uint64_t bytes, limit;                // Over all accounts, whatever their quotas.
    uint64_t keep_ms;
    uv_timer_t expiry;
};

void buffers_start(struct buffers *stock, uv_loop_t *loop, uint64_t keep_ms);
// Once no buffer is in use.
void buffers_stop(struct buffers *stock);

// Charges for memory that is elsewhere.
struct buffer *buffer_reserve(struct buffers *stock, struct account *account, uint64_t size,
                              struct error *error);
// The same, with a memfd of zeros that is sealed against shrinking.
struct buffer *buffer_new(struct buffers *stock, struct account *account, uint64_t size,
                          struct error *error);
struct buffer *buffer_ref(struct buffer *buffer);
// Clears the pointer.
void buffer_drop(struct buffer **pointer);

static inline bool buffer_is_whole(const struct buffer *blob) { return blob->filled == blob->size; }
// For a holder of the blob. An account pays once, however many of its clients hold it.
struct charge *buffer_charge(struct buffer *blob, struct account *account, struct error *error);
// Seals a whole blob against writing, and remembers it.
bool buffer_seal(struct buffer *blob, struct error *error);
// A new reference to a remembered blob, or NULL.
struct buffer *buffers_recall(struct buffers *stock, const struct account *account,
                              const struct digest *digest, uint64_t size);
