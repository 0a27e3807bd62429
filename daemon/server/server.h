// The server: one loop that owns the clients' connections and handles, and supervises the workers.
// It never calls OpenCL and never blocks.
//
// A request enters at connection.c, is checked by requests.c or submissions.c, and leaves as an
// order for a worker. The worker's answer comes back through supervisor.c and answers.c.
#pragma once

#include <uv.h>

#include "daemon/server/clients/preloads.h"
#include "daemon/server/io/event_feed.h"
#include "daemon/server/io/gateway_link.h"
#include "daemon/server/io/systemd.h"
#include "daemon/server/objects/accounts.h"
#include "daemon/server/objects/remote_buffers.h"
#include "daemon/server/workers/discovery.h"
#include "daemon/server/workers/quarantine.h"
#include "daemon/server/workers/supervisor.h"

struct server {
    const struct config *config;
    struct config *reloaded; // The latest reading of it, for policies and credentials. Or NULL.
    uv_loop_t loop;
    uv_signal_t signals[3];
    struct service service;
    uv_timer_t drain;
    uint64_t drain_until_ms; // Nonzero once the daemon is stopping, and takes no more requests.
    // The daemon's own socket, and then each tenant's.
    struct door {
        struct server *server;
        struct listener *listener;
        struct account *tenant;
    } * doors;
    size_t door_count;
    struct gateway gateway;
    struct buffers buffers;
    struct feed feed;
    struct discovery discovery;
    uint8_t instance[16];
    uint64_t started_ms;
    int exit_status;

    Cld__Inventory *inventory;
    struct supervisor *supervisors;
    uint32_t device_count;

    struct connection **connections; // In the order of their ids.
    size_t connection_count;
    uint64_t latest_id;
    struct accounts accounts;
    struct account *own_account; // For the models of the configuration, if there are any.
    struct account strangers;    // Stands in until a remote client has said who it is.
    struct preloads preloads;
    TAILQ_HEAD(, entry) entries;   // In the order of their names.
    LIST_HEAD(, source) published; // Those that have, or had, a name.
    LIST_HEAD(, ferry) ferries;
    LIST_HEAD(, private_workers) private_workers;
    struct suspects suspects;
};

static inline const struct config *latest_config(const struct server *server) {
    return server->reloaded ? server->reloaded : server->config;
}

// Serves until SIGTERM or SIGINT, and returns the exit status of the process.
int server_main(const struct config *config);
