// One client's hold on a program: first the loading, and then the receipt for its constants.
#pragma once

#include "daemon/worker/objects.h"
#include "daemon/worker/program.h"

struct lease {
    struct client *client;
    uint32_t handle;
    unsigned references;
    bool loading; // jobs_wake is called for the lease when that ends.
    bool quiet;   // The client has had its Loaded before.
    struct error error;
    struct program *program; // NULL while loading, and after a failure.
    struct receipt *receipt;
    size_t blob_count, blob_bytes; // Of its constants, as its account is charged.

    struct program *candidate; // The task's.
    struct error candidate_error;
    struct task task;
};

// Takes the order. The client is answered when loading ends.
struct lease *lease_new(struct client *client, Cld__Order *taken, const struct frame *frame);
struct lease *lease_ref(struct lease *lease);
void lease_unref(struct lease *lease);
