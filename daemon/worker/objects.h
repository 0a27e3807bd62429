// What a client holds on this device: programs, resident tensors and shared memory.
#pragma once

#include "daemon/graph/shape.h"
#include "daemon/worker/foresight.h"
#include "daemon/worker/pool.h"

struct resident {
    struct worker *worker;
    unsigned references;
    struct error error; // Why it could not be made.
    cld_type type;
    struct shape shape;
    size_t size;
    bool resizable;
    struct block *block;
    TAILQ_HEAD(, claim) claims; // The jobs that will touch it, in order.
};

struct share {
    unsigned references;
    struct error error;
    char *bytes;
    size_t size;
    struct memory *memory; // The same bytes, where kernels can work in them. Otherwise NULL.
};

struct handle {
    struct program *program;
    struct trail trail; // Of the jobs of that program.
    struct resident *resident;
    struct share *share;
    struct job *job;
};

struct client {
    uint64_t id;
    struct handle *handles;
    size_t handle_count;
    uint64_t last_turn; // The scheduler's.
    TAILQ_ENTRY(client) link;
};

// Makes the client if it is new.
struct client *client_get(struct worker *worker, uint64_t id);
// Its jobs are cancelled and never answered.
void client_free(struct worker *worker, struct client *client);
// Valid until the next call.
struct handle *client_handle(struct client *client, uint32_t number);
void handle_release(struct handle *handle);

// Checks a type and dimensions from the wire.
bool read_shape(cld_type type, size_t rank, const int64_t *dims, struct shape *shape, size_t *size,
                const char *what, struct error *error);

struct resident *resident_new(struct worker *worker, const Cld__NewTensor *request);
void resident_unref(struct resident *resident);

// Borrows `fd`.
struct share *share_new(struct worker *worker, int fd, size_t size);
void share_unref(struct share *share);
