// What clients cost the daemon beyond what quotas count: descriptors, the gateway's connections,
// and the memory of buffers and bookkeeping. No account may use any of these up: base/reserve.h has
// the rule for how much it must leave.
#pragma once

#include "daemon/server/io/endpoint.h"
#include "daemon/server/objects/handle_table.h"

// One connection's part of its account's totals. It starts as {0}.
struct overhead {
    struct account *account;
    uint64_t bytes, job_bytes, descriptors;
    bool is_remote;
};

// Estimates a connection's overhead again, and updates its account's totals.
void overhead_update(struct overhead *overhead, struct account *account,
                     const struct handle_table *handles, const struct endpoint *endpoint,
                     bool is_remote);
void overhead_deinit(struct overhead *overhead);

// Whether the account may have one more of the gateway's connections.
bool overhead_admit_remote(const struct accounts *accounts, const struct account *account,
                           struct error *error);
// Whether the account may make the server hold `count` more descriptors.
bool overhead_admit_descriptors(const struct accounts *accounts, const struct account *account,
                                size_t count, struct error *error);
// Whether a client that holds `client_bytes` may add `what`, for which the server will allocate
// `size` bytes.
bool overhead_admit_memory(const struct account *account, uint64_t client_bytes, uint64_t size,
                           bool is_job, const char *what, struct error *error);

// These two are more lenient. They are for what can be refused only by closing the connection: a
// frame that is arriving, and a handle, which a request takes even if it fails.
bool overhead_tolerates_frame(const struct account *account, uint64_t size, struct error *error);
bool overhead_tolerates_handle(const struct account *account, const struct handle_table *handles,
                               struct error *error);
