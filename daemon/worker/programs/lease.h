// One client's hold on a program: first the loading, and then the receipt for its constants.
#pragma once

#include "daemon/worker/core/wait_queue.h"
#include "daemon/worker/programs/program.h"

struct lease {
    struct programs *programs;
    struct worker_client *client;
    uint32_t handle;
    unsigned references;
    bool answered; // The client had its Loaded reply from another worker.

    bool loading;
    struct wait_queue waiters; // Woken when loading ends.
    struct error error;
    struct program *program; // NULL while loading, and after a failure.
    struct receipt *receipt;
    size_t blob_count, blob_bytes; // Of its constants, as its account is charged.
    uint64_t offload_ns;           // When they are due to move to a file, or 0. See offloading.h.
    TAILQ_ENTRY(lease) offload_link;

    // While loading, these belong to the task.
    struct program *candidate;
    struct error candidate_error;
    struct task task;
};

// Takes the order. The client is answered when loading ends.
struct lease *lease_new(struct programs *programs, struct worker_client *client, Cld__Order *taken,
                        const struct frame *frame);
struct lease *lease_ref(struct lease *lease);
void lease_unref(struct lease *lease);
// Does nothing unless the lease is waiting for its constants to move to a file.
void lease_leave_offload_queue(struct lease *lease);
