// Who pays: a tenant, for all that comes by its socket, or else the user of a connection.
#pragma once

#include <sys/queue.h>

#include "daemon/server/config/config.h"
#include "daemon/server/config/limits.h"

struct account {
    uint64_t id;
    uid_t uid;
    const char *tenant; // Or "".
    bool administrator;
    struct policy policy;
    uint64_t used[RESOURCE_COUNT];
    uint64_t device_memory[MAX_DEVICES],
        private_memory[MAX_DEVICES]; // As the shared workers, and its clients' own, last told.
    // See footprint.h. `job_overhead` is the part of `overhead` that is for requests under way.
    uint64_t overhead, job_overhead, descriptors;
    uint64_t buffer_bytes; // See buffers.h.
    uint64_t completed, failed, device_ns;
    unsigned names, buffers, private_clients, remote_connections;
    bool has_lost_jobs; // These two are for suspects.h.
    unsigned faults;
};

// Accounts last as long as the daemon does. An account's id is 1 + its index here.
struct accounts {
    struct arena arena;
    LIST(struct account *) all;
};

struct account *accounts_add(struct accounts *accounts, const char *tenant,
                             const struct policy *policy);
struct account *accounts_for_user(struct accounts *accounts, const struct config *config,
                                  uid_t uid);
// NULL if the daemon started without that tenant.
struct account *accounts_for_tenant(struct accounts *accounts, const char *name);

extern const char *const resource_names[RESOURCE_COUNT];

// A part of a quota. Whoever keeps the thing alive holds a reference, and the last one refunds it.
struct charge {
    struct account *account;
    enum resource resource;
    uint64_t amount;
    unsigned references;
    bool listed;
    LIST_ENTRY(charge) link;
    struct charge **parts; // Further ones, which are dropped with it.
    size_t part_count;
};

// Of one thing that several accounts can hold. It starts as {0}.
LIST_HEAD(charges, charge);

// NULL if that passes the quota, or the error is set. An account that is among `shared` pays no
// more.
struct charge *charge_new(struct account *account, enum resource resource, uint64_t amount,
                          struct charges *shared, struct error *error);
struct charge *charge_ref(struct charge *charge);
// Takes over the reference to `part`.
void charge_add_part(struct charge *charge, struct charge *part);
// Clears the pointer.
void charge_drop(struct charge **pointer);
// For a thing that goes before its charges do.
void charges_deinit(struct charges *shared);
