// Blocks of device memory for tensors and running jobs, reused so that a warm job allocates none.
//
// A block may hold another client's data: every byte that a client can read must be written first.
#pragma once

#include "daemon/worker/memory/quota.h"

struct block {
    struct pool *pool;
    struct memory *memory;
    size_t size;
    unsigned references;
    struct receipts snapshots; // Of the accounts whose jobs have yet to read its present contents.
    uint64_t spare_since_ns;
    TAILQ_ENTRY(block) link, bin_link;
};

// A block that is some job's snapshot may not be written. Nor may NULL.
static inline bool block_is_writable(const struct block *block) {
    return block && LIST_EMPTY(&block->snapshots);
}

struct pool *pool_new(struct device *device);
void pool_free(struct pool *pool);
// Gives the unused blocks back to the driver.
void pool_trim(struct pool *pool);

size_t pool_spare_bytes(const struct pool *pool);
// The size of the block that serves for `size` bytes.
size_t pool_block_size(const struct pool *pool, size_t size);

// At least `size` bytes. NULL once the error is set.
struct block *block_take(struct pool *pool, size_t size, struct error *error);
struct block *block_ref(struct block *block);
void block_unref(struct block *block);
