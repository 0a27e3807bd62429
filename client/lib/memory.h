// Memory that the daemon has mapped too: the caller's shared memory, and the library's own buffers
// for large inputs and outputs. Those are pooled, since fresh pages cost more than the copy.
#pragma once

#include <sys/queue.h>

#include "client/lib/handles.h"

struct mapping {
    struct remote remote;
    size_t references; // A job keeps the memory that its outputs are in.
    char *data;
    size_t size;

    TAILQ_ENTRY(mapping) link; // Among the pool's idle buffers.
    uint64_t forks;            // The pool's count when it was taken.
};

// Maps all of a file, or gives NULL.
struct mapping *mapping_new(int fd, int protection, struct error *error);
void mapping_unref(struct mapping *mapping);

struct cld_shared {
    struct error error;
    cld_client *client;
    struct mapping *mapping;
    size_t size; // As asked for.
    int fd;      // Kept for later connections.
};

// Makes the memory known to the present connection, unless it is.
bool shared_register(cld_shared *shared, struct error *error);

struct pool {
    TAILQ_HEAD(mappings, mapping) idle; // The most recently used first.
    size_t idle_count, idle_bytes, taken_count;
    uint64_t forks;
};

// Whether so many buffers are in use that only data which has no other way should take another.
bool pool_is_strained(const struct pool *pool);
// A buffer of at least `size` bytes that the daemon knows, or NULL.
struct mapping *pool_take(cld_client *client, size_t size, struct error *error);
// Takes a buffer back, if there is one, and clears the pointer.
void pool_return(cld_client *client, struct mapping **buffer);
void pool_empty(cld_client *client);
