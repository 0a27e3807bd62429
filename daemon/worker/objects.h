// What a client holds on this device: programs, resident tensors and shared memory.
#pragma once

#include "daemon/base/id_map.h"
#include "daemon/compiler/ir/shape.h"
#include "daemon/worker/accounts.h"
#include "daemon/worker/foresight.h"
#include "daemon/worker/pool.h"
#include "daemon/worker/reservations.h"
#include "daemon/worker/tasks.h"

struct resident {
    struct worker *worker;
    unsigned references;
    struct error error; // Why it could not be made.
    cld_type type;
    struct shape shape;
    size_t size;
    bool resizable;
    struct block *block; // NULL stands for zeros, until a job is admitted to use it.
    struct share *share; // Holds the elements of a mapped tensor, which has no block.
    struct receipts receipts;
    TAILQ_HEAD(claim_line, claim) claims; // The jobs that will touch it, in order.
};

struct share {
    struct account *account;
    unsigned references, uses;
    struct error error;
    char *bytes;
    size_t size;
    struct memory *memory; // The same bytes, where kernels can work in them. Otherwise NULL.
    struct memory *pin;    // Set by the task.
    struct task task;
    bool pinned, direct; // Pinning has been asked for, and has succeeded.
};

struct handle {
    struct id_map_entry entry;
    struct lease *lease;
    struct trail trail; // Of the jobs of that program.
    struct resident *resident;
    struct receipt *receipt; // For that tensor.
    struct share *share;
    struct job *job;
    size_t bytes; // Its part of the client's `held`.
};

// A client's ready jobs of one class, and its tasks' requests for the device.
struct line {
    struct party party;
    struct job_list jobs;
    struct reservation_list reservations;
};

void line_init(struct line *line, struct party *account, uint32_t weight);

struct client {
    uint64_t id;
    struct account *account;
    unsigned references;
    bool gone;
    struct id_map handles;
    struct line lines[CLASS_COUNT];
    size_t running; // Bytes for its jobs on the device.
    size_t held;    // Roughly, bytes of the device and the host for its handles and orders.
    struct usage usage;
    unsigned probation; // This many of its next jobs stay out of batches.
    TAILQ_ENTRY(client) link;
};

void client_join(struct worker *worker, uint64_t id, const Cld__Join *join);
struct client *client_find(struct worker *worker, uint64_t id);
// Its jobs are cancelled and never answered.
void client_leave(struct client *client);
struct client *client_ref(struct client *client);
void client_unref(struct client *client);
// Notes that its usage has changed.
void client_touch(struct client *client, uint64_t device_ns);
// One that is not in use holds nothing.
const struct handle *client_handle(const struct client *client, uint32_t number);
// The handle, which is in use from here on if it was not before.
struct handle *client_use_handle(struct client *client, uint32_t number);
void client_weigh_handle(struct client *client, struct handle *handle, size_t bytes);
void client_release(struct client *client, uint32_t number);

// Checks a type and dimensions from the wire.
bool read_shape(cld_type type, size_t rank, const int64_t *dims, struct shape *shape, size_t *size,
                const char *what, struct error *error);

// These give the client a handle to a tensor.
void resident_create(struct client *client, const Cld__NewTensor *request);
void resident_adopt(struct client *client, const Cld__Adopt *request);
void resident_unref(struct resident *resident);

// These two borrow `fd`. The first gives the client a handle.
void share_create(struct client *client, const Cld__Share *request, int fd);
struct share *share_new(struct client *client, int fd, size_t size);
// For each job that is given it. Memory that is used again is pinned.
void share_use(struct share *share, uint64_t client);
void share_unref(struct share *share);
