// What a client's handles name on this device: programs, tensors, shared memory and jobs.
#pragma once

#include "daemon/worker/memory/resident.h"
#include "daemon/worker/programs/lease.h"

// One of `lease`, `resident`, `shared` and `job` is set.
struct handle {
    struct id_map_entry entry;
    struct lease *lease;
    struct resident *resident;
    struct receipt *receipt; // For that tensor.
    struct shared_memory *shared;
    struct job *job;
    size_t bytes; // The handle's part of its client's `held`.
};

// A number that is not in use gives a handle that names nothing.
const struct handle *handle_find(const struct worker_client *client, uint32_t number);
// Jobs under way keep alive what the handle named.
void handle_release(struct worker_client *client, uint32_t number);

// Each of these makes the handle that its request names. An object that could not be made still
// gets its handle, and fails the jobs that use it.

// Takes the order.
void handle_add_program(struct programs *programs, struct worker_client *client, Cld__Order *taken,
                        const struct frame *frame);
void handle_add_tensor(struct memory_manager *memory, struct worker_client *client,
                       const Cld__NewTensor *request);
// For a tensor of another client.
void handle_adopt_tensor(struct memory_manager *memory, struct worker_client *client,
                         const Cld__Adopt *request);
// Borrows `fd`.
void handle_add_shared_memory(struct memory_manager *memory, struct worker_client *client,
                              const Cld__Share *request, int fd);
// The handle does not own the job.
void handle_add_job(struct worker_client *client, uint32_t number, struct job *job);
