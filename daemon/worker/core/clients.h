// The clients that use this device, and their accounts. An account is a user or a tenant.
#pragma once

#include "daemon/base/id_map.h"
#include "daemon/worker/core/context.h"

// What has changed since the server was last told.
struct usage {
    bool changed;
    uint64_t device_ns;
};

// A client's long wait for tasks. See daemon/worker/progress.h.
struct client_wait {
    bool is_announced; // The client has been told of the wait.
    bool is_shown;     // The latest Progress was not empty.

    // These hold while the waits are sampled.
    bool lasts;              // Some job or task that has waited long has not ended.
    const struct task *task; // What the longest wait is for now, or NULL.
    uint64_t longest_ns;
};

struct worker_account {
    struct client_list *list;
    uint64_t id;
    unsigned references;
    uint32_t weight;
    _Atomic size_t limit;     // Its quota of device memory. Tasks read it.
    size_t standing, running; // Device memory: for programs and tensors, and for running jobs.
    size_t mapped, queued;    // Host memory: for its handles, and for its jobs' orders.
    size_t shares, blobs;     // Mappings: of shared memory, and of programs' constants.
    struct usage usage;
    struct account_queues *queues; // The scheduler's, and freed with the account.
    TAILQ_ENTRY(worker_account) link;
};

struct worker_client {
    uint64_t id;
    struct worker_account *account;
    unsigned references;
    bool gone; // It has disconnected, and gets no more answers.
    struct id_map handles;
    size_t running; // Bytes for its jobs on the device.
    size_t held;    // Roughly, bytes of the device and the host for its handles and orders.
    struct usage usage;
    struct client_wait wait;
    unsigned unbatched_jobs;  // This many of its next jobs stay out of batches.
    struct run_queue *queues; // The scheduler's, by class, and freed with the client.
    TAILQ_ENTRY(worker_client) link;
};

struct client_list {
    TAILQ_HEAD(, worker_account) accounts;
    TAILQ_HEAD(, worker_client) connected; // The most recently heard from come first.
    TAILQ_HEAD(, worker_client) unused;    // Without references, and waiting for client_free.
    bool usage_changed;
};

void client_list_init(struct client_list *list);

// Finds or makes the account, and gives it these limits. Returns a new reference.
struct worker_account *account_get(struct client_list *list, const Cld__Join *limits);
// An account without references is freed only once the server has its last usage.
void account_unref(struct worker_account *account);
void account_free(struct worker_account *account);
void account_note_usage(struct worker_account *account);

// Takes the reference to the account.
struct worker_client *client_connect(struct worker_account *account, uint64_t id);
// NULL unless it is connected.
struct worker_client *client_find(struct client_list *list, uint64_t id);
void client_disconnect(struct worker_client *client);
struct worker_client *client_ref(struct worker_client *client);
void client_unref(struct worker_client *client);
// For a client in the `unused` list.
void client_free(struct worker_client *client);
// Notes that the client's memory has changed, or that it has had more of the device's time.
void client_note_usage(struct worker_client *client, uint64_t device_ns);
