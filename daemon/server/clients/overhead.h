// What clients cost the daemon beyond what quotas count: descriptors, and the memory of buffers and
// bookkeeping. No account may use either up: see reserve.h.
#pragma once

#include "daemon/server/objects/accounts.h"

struct connection;

// A connection's part of its account's.
struct footprint {
    struct account *account;
    uint64_t bytes, job_bytes, descriptors;
    bool is_remote;
};

// Call it when the connection's objects or buffers have changed.
void footprint_update(struct connection *connection);
void footprint_deinit(struct footprint *footprint);

// Whether the account may have one more of the gateway's connections.
bool footprint_admit_remote(const struct accounts *accounts, const struct account *account,
                            struct error *error);
// Whether the account may make the server hold `count` more descriptors.
bool footprint_admit_descriptors(const struct accounts *accounts, const struct account *account,
                                 size_t count, struct error *error);
// Whether the client may add `what`, for which the server will allocate `size` bytes.
bool footprint_admit(struct connection *connection, uint64_t size, bool is_job, const char *what,
                     struct error *error);

// These two are for what cannot be refused but by closing the connection: a frame that is arriving,
// and a handle, which even a request that fails takes.
bool footprint_can_bear(const struct connection *connection, uint64_t size, const char *what,
                        struct error *error);
bool footprint_can_bear_object(const struct connection *connection, struct error *error);
