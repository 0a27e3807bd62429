// Memory that the daemon has mapped too: the caller's shared memory, and the library's own buffers
// for large inputs and outputs. The buffers are pooled, since fresh pages cost more than the copy.
#pragma once

#include <sys/queue.h>

#include "client/lib/handles.h"

struct mapping {
    struct remote remote;
    size_t references; // A job keeps the memory that its outputs are in.
    char *data;
    size_t size;

    TAILQ_ENTRY(mapping) link; // Among the pool's idle buffers.
    uint64_t forks;            // The pool's count of forks when this buffer was taken.
};

// Maps all of a file, or gives NULL.
struct mapping *mapping_new(int fd, int protection, struct error *error);
void mapping_unref(struct mapping *mapping);

struct cld_shared {
    struct error error;
    cld_client *client;
    struct mapping *mapping;
    size_t size; // The size that the caller asked for.
    int fd;      // The memfd, kept for registering with later connections.
};

// Sends a Share for the memory, unless the present connection has it already.
bool shared_register(cld_shared *shared, struct error *error);

struct pool {
    TAILQ_HEAD(mappings, mapping) idle; // The most recently used first.
    size_t idle_count, idle_bytes, taken_count;
    uint64_t forks;
};

// Whether so many buffers are in use that only data which is too large for a frame should take one.
bool pool_is_low(const struct pool *pool);
// A buffer of at least `size` bytes that the daemon knows, or NULL.
struct mapping *pool_take(cld_client *client, size_t size, struct error *error);
// Takes a buffer back, if there is one, and clears the pointer.
void pool_return(cld_client *client, struct mapping **buffer);
void pool_empty(cld_client *client);
