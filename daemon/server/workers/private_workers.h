// The workers of a client that brings its own kernels: who may have them, and what they may say.
#pragma once

#include "daemon/server/clients/connection.h"
#include "daemon/server/workers/supervisor.h"

struct private_workers {
    struct connection *connection; // NULL once it has closed.
    struct charge *charge;
    struct arena arena;
    uint32_t left; // Supervisors that have yet to stop.
    LIST_ENTRY(private_workers) link;
    struct supervisor supervisors[]; // By device.
};

// Gives the connection workers of its own, if its policy and this system allow that.
bool private_workers_grant(struct connection *connection, struct error *error);
// Kills them, if it has any.
void private_workers_revoke(struct connection *connection);
// Whether the policy allows the connection its kernels.
bool private_workers_are_allowed(const struct connection *connection, struct error *error);
