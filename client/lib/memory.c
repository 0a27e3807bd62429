#include "client/lib/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/lib/client.h"
#include "client/lib/memfd.h"
#include "proto/types.h"

enum {
    SMALLEST_BUFFER = 64 << 10,
    LARGEST_STEP = 16 << 20,
    MAX_IDLE_BYTES = 512 << 20,
    MAX_IDLE_BUFFERS = 32,
    MAX_TAKEN_BUFFERS = 64, // Each costs the daemon a descriptor.
};

// Mappings

struct mapping *mapping_new(int fd, int protection, struct error *error) {
    struct mapping *mapping = malloc(sizeof *mapping);
    struct stat file;
    void *data = MAP_FAILED;
    if (mapping && fstat(fd, &file) == 0)
        data = mmap(NULL, (size_t)file.st_size, protection, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED) {
        error_from_system(error, "map shared memory");
        free(mapping);
        return NULL;
    }
    *mapping = (struct mapping){
        .remote.kind = REMOTE_MEMORY, .references = 1, .data = data, .size = (size_t)file.st_size};
    return mapping;
}

void mapping_unref(struct mapping *mapping) {
    if (!mapping || --mapping->references) return;
    munmap(mapping->data, mapping->size);
    free(mapping);
}

static bool mapping_share(cld_client *client, struct mapping *mapping, int fd,
                          struct error *error) {
    Cld__Share share = CLD__SHARE__INIT;
    share.size = mapping->size;
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_SHARE;
    request.share = &share;
    return connection_create(client, &mapping->remote, &share.handle, &request, fd, error);
}

static void mapping_give_up(cld_client *client, struct mapping *mapping) {
    if (mapping) handles_release(&client->handles, &mapping->remote);
    mapping_unref(mapping);
}

// The caller's shared memory

bool shared_register(cld_shared *shared, struct error *error) {
    return shared->mapping->remote.handle ||
           mapping_share(shared->client, shared->mapping, shared->fd, error);
}

static bool shared_map(cld_shared *shared) {
    if (shared->size > MAX_TENSOR_BYTES)
        return error_set(&shared->error, CLD_INVALID, "%zu bytes are too many to share",
                         shared->size);
    // An empty file cannot be mapped.
    shared->fd = memfd_of_size(shared->size ? shared->size : 1, &shared->error);
    if (shared->fd >= 0)
        shared->mapping = mapping_new(shared->fd, PROT_READ | PROT_WRITE, &shared->error);
    return shared->mapping;
}

cld_shared *cld_shared_new(cld_client *client, size_t size) {
    cld_shared *shared = client ? malloc(sizeof *shared) : NULL;
    if (!shared) return NULL;
    *shared = (cld_shared){.client = client_ref(client), .size = size, .fd = -1};
    if (!shared_map(shared)) return shared;
    client_lock(client);
    if (connection_open(client, &shared->error) && shared_register(shared, &shared->error))
        connection_flush(client);
    client_unlock(client);
    return shared;
}

void cld_shared_free(cld_shared *shared) {
    if (!shared) return;
    client_lock(shared->client);
    mapping_give_up(shared->client, shared->mapping);
    connection_send_releases(shared->client);
    client_unlock(shared->client);
    client_unref(shared->client);
    if (shared->fd >= 0) close(shared->fd);
    error_deinit(&shared->error);
    free(shared);
}

void *cld_shared_data(const cld_shared *shared) {
    return shared && shared->error.status == CLD_OK ? shared->mapping->data : NULL;
}

cld_status cld_shared_status(const cld_shared *shared) { return error_status(ERROR_OF(shared)); }

const char *cld_shared_error(const cld_shared *shared) { return error_message(ERROR_OF(shared)); }

// The pool

// Sizes come in few classes, so that a buffer suits later jobs of slightly other shapes.
static size_t size_class(size_t size) {
    size_t step = SMALLEST_BUFFER;
    while (step < size && step < LARGEST_STEP) step *= 2;
    return (size + step - 1) / step * step;
}

static struct mapping *buffer_new(cld_client *client, size_t size, struct error *error) {
    int fd = memfd_of_size(size, error);
    if (fd < 0) return NULL;
    struct mapping *buffer = mapping_new(fd, PROT_READ | PROT_WRITE, error);
    bool shared = buffer && mapping_share(client, buffer, fd, error);
    close(fd);
    if (shared) return buffer;
    mapping_unref(buffer);
    return NULL;
}

static struct mapping *remove_idle(struct pool *pool, struct mapping *buffer) {
    TAILQ_REMOVE(&pool->idle, buffer, link);
    pool->idle_count--;
    pool->idle_bytes -= buffer->size;
    return buffer;
}

static void evict_oldest(cld_client *client) {
    mapping_give_up(client, remove_idle(&client->pool, TAILQ_LAST(&client->pool.idle, mappings)));
}

bool pool_is_low(const struct pool *pool) { return pool->taken_count >= MAX_TAKEN_BUFFERS; }

struct mapping *pool_take(cld_client *client, size_t size, struct error *error) {
    struct pool *pool = &client->pool;
    size = size_class(size);
    struct mapping *buffer;
    TAILQ_FOREACH (buffer, &pool->idle, link)
        if (buffer->size >= size && buffer->size <= 2 * size) break;
    buffer = buffer ? remove_idle(pool, buffer) : buffer_new(client, size, error);
    if (!buffer) return NULL;
    buffer->forks = pool->forks;
    pool->taken_count++;
    return buffer;
}

void pool_return(cld_client *client, struct mapping **buffer) {
    struct pool *pool = &client->pool;
    struct mapping *returned = *buffer;
    if (!returned) return;
    *buffer = NULL;
    pool->taken_count--;
    // If the buffer was in use during a fork, the other process may still be reading outputs from
    // it.
    if (!returned->remote.handle || returned->forks != pool->forks ||
        returned->size > MAX_IDLE_BYTES) {
        mapping_give_up(client, returned);
        return;
    }
    TAILQ_INSERT_HEAD(&pool->idle, returned, link);
    pool->idle_count++;
    pool->idle_bytes += returned->size;
    while (pool->idle_count > MAX_IDLE_BUFFERS || pool->idle_bytes > MAX_IDLE_BYTES)
        evict_oldest(client);
}

void pool_empty(cld_client *client) {
    while (client->pool.idle_count) evict_oldest(client);
}
