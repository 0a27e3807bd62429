// The users and tenants that have clients here, and the device memory that each is charged.
//
// An account pays in full for every program and tensor that it holds, however many others share it,
// so its quota tells nothing about them. Its own clients pay for one object only once.
#pragma once

#include "daemon/worker/fairness.h"
#include "daemon/worker/state.h"

// What has changed since the server was last told.
struct usage {
    bool changed;
    uint64_t device_ns;
};

struct account {
    struct worker *worker;
    uint64_t id;
    unsigned references;
    _Atomic size_t limit;     // Tasks read it.
    size_t standing, running; // For programs and tensors, and for jobs on the device.
    size_t mapped, queued;    // Host memory: for its handles, and for its jobs' orders.
    size_t shares, blobs;
    struct party parties[CLASS_COUNT];
    struct job_list cramped; // Its jobs that wait for memory, oldest first.
    struct usage usage;
    TAILQ_ENTRY(account) link;
};

// A new reference. The account takes on these terms.
struct account *account_get(struct worker *worker, const Cld__Join *join);
// The last one leaves the account to be freed once its usage has been told.
void account_unref(struct account *account);
void account_touch(struct account *account);

// Whether `size` more bytes fit beside its programs and tensors. `what` needs them.
bool account_has_room(const struct account *account, size_t size, const char *what,
                      struct error *error);

// Each object lists the receipts of those who hold it. The list starts as {0}.
LIST_HEAD(receipts, receipt);

struct receipt {
    struct account *account;
    size_t size;
    unsigned references;
    LIST_ENTRY(receipt) link;
};

// NULL if that passes the quota.
struct receipt *receipt_take(struct receipts *receipts, struct account *account, size_t size,
                             const char *what, struct error *error);
// Both accept NULL.
struct receipt *receipt_ref(struct receipt *receipt);
void receipt_unref(struct receipt *receipt);
void receipts_resize(struct receipts *receipts, size_t size);
