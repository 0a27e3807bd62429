#include "daemon/worker/memory/pool.h"

#include <stdlib.h>

#include "daemon/base/clock.h"

// A step of training gives back a block for each of its variables, and takes as many for the next.
enum { SMALLEST_BLOCK = 1024, MAX_SPARE_BLOCKS = 4096, SPARE_SHARE = 8, BINS = 251 };
// See drop_stale.
enum { STALE_BYTES_KEPT = 64 << 20 };
#define STALE_NS SECOND_NS

struct pool {
    struct device *device;
    TAILQ_HEAD(block_list, block) spare; // The most recently used first.
    struct block_list bins[BINS];        // The same blocks, by their size modulo BINS.
    size_t spare_count, spare_bytes;
};

struct pool *pool_new(struct device *device) {
    struct pool *pool = allocate(1, sizeof *pool);
    pool->device = device;
    TAILQ_INIT(&pool->spare);
    for (size_t i = 0; i < BINS; i++) TAILQ_INIT(&pool->bins[i]);
    return pool;
}

static struct block *withdraw(struct pool *pool, struct block *block) {
    TAILQ_REMOVE(&pool->spare, block, link);
    TAILQ_REMOVE(&pool->bins[block->size % BINS], block, bin_link);
    pool->spare_count--;
    pool->spare_bytes -= block->size;
    return block;
}

// Frees the oldest spare blocks until at most `count` blocks and `bytes` bytes are left.
static void shrink(struct pool *pool, size_t count, size_t bytes) {
    for (struct block *block = TAILQ_LAST(&pool->spare, block_list), *newer;
         block && (pool->spare_count > count || pool->spare_bytes > bytes); block = newer) {
        newer = TAILQ_PREV(block, block_list, link);
        memory_free(withdraw(pool, block)->memory);
        free(block);
    }
}

void pool_trim(struct pool *pool) { shrink(pool, 0, 0); }

// A request that no spare block fits shows that shapes are changing. The blocks of all earlier
// shapes would add up to six times the largest job, so a device that works in the host's memory
// frees the blocks that have been spare for long.
static void drop_stale(struct pool *pool) {
    uint64_t now = monotonic_ns();
    while (pool->spare_bytes > STALE_BYTES_KEPT &&
           now - TAILQ_LAST(&pool->spare, block_list)->spare_since_ns > STALE_NS)
        shrink(pool, pool->spare_count - 1, SIZE_MAX);
}

size_t pool_spare_bytes(const struct pool *pool) { return pool->spare_bytes; }

void pool_free(struct pool *pool) {
    pool_trim(pool);
    free(pool);
}

// Four sizes to each doubling, so that shapes which are close share blocks.
size_t pool_block_size(const struct pool *pool, size_t size) {
    size_t step = SMALLEST_BLOCK;
    while (step * 8 < size) step *= 2;
    size_t rounded = ROUND_UP(MAX(size, 1), step);
    return rounded <= device_info(pool->device)->description->max_allocation ? rounded : size;
}

struct block *block_take(struct pool *pool, size_t size, struct error *error) {
    if (error->status) return NULL;
    size = pool_block_size(pool, size);
    struct block *block;
    TAILQ_FOREACH (block, &pool->bins[size % BINS], bin_link)
        if (block->size == size) return block_ref(withdraw(pool, block));

    if (device_info(pool->device)->works_in_host_memory) drop_stale(pool);
    struct memory *memory = memory_new(pool->device, size, error);
    if (!memory && pool->spare_count) {
        pool_trim(pool);
        error->status = CLD_OK;
        memory = memory_new(pool->device, size, error);
    }
    if (!memory) return NULL;
    block = allocate(1, sizeof *block);
    *block = (struct block){pool, memory, size, 1};
    return block;
}

struct block *block_ref(struct block *block) {
    block->references++;
    return block;
}

void block_unref(struct block *block) {
    if (!block || --block->references) return;
    struct pool *pool = block->pool;
    TAILQ_INSERT_HEAD(&pool->spare, block, link);
    TAILQ_INSERT_HEAD(&pool->bins[block->size % BINS], block, bin_link);
    block->spare_since_ns = monotonic_ns();
    pool->spare_count++;
    pool->spare_bytes += block->size;
    size_t limit = device_info(pool->device)->capacity / SPARE_SHARE;
    shrink(pool, MAX_SPARE_BLOCKS, limit);
}
