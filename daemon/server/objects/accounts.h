// An account is who pays for a client: a tenant for every client of the tenant's socket or
// credentials, and otherwise the client's user.
#pragma once

#include "daemon/server/config/config.h"

struct account {
    uint64_t id;
    uid_t uid;
    const char *tenant; // Empty for a user.
    bool administrator;
    struct policy policy;

    uint64_t used[RESOURCE_COUNT];        // The sum of its charges.
    uint64_t device_memory[MAX_DEVICES];  // What each shared worker last reported.
    uint64_t private_memory[MAX_DEVICES]; // What its clients' private workers last reported.
    unsigned names, private_clients;

    // Kept by clients/overhead.c. `job_overhead` is the part of `overhead` that pending jobs take.
    uint64_t overhead, job_overhead, descriptors;
    unsigned remote_connections;

    // Kept by remote_buffers.c.
    uint64_t buffer_bytes;
    unsigned buffers;

    // Kept by workers/quarantine.c.
    bool has_lost_jobs;
    unsigned faults;

    uint64_t completed, failed, device_ns; // Totals, for reports.
};

// Accounts last as long as the daemon does. An account's id is 1 + its index here.
struct accounts {
    struct arena arena;
    LIST(struct account *) all;
};

struct account *accounts_add(struct accounts *accounts, const char *tenant,
                             const struct policy *policy);
// Adds the account if the user has none yet.
struct account *accounts_for_user(struct accounts *accounts, const struct config *config,
                                  uid_t uid);
// NULL if the daemon started without that tenant.
struct account *accounts_for_tenant(struct accounts *accounts, const char *name);

static inline struct account *accounts_by_id(const struct accounts *accounts, uint64_t id) {
    return accounts->all.items[id - 1];
}

// Whether the account's quota of device memory is a number, which its workers must then share.
static inline bool account_limits_device_memory(const struct account *account) {
    return account->policy.limits[RESOURCE_DEVICE_MEMORY] < LIMIT_AUTO;
}

// As the configuration spells them.
extern const char *const resource_names[RESOURCE_COUNT];
