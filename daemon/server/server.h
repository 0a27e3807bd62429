// The server: one loop that owns the clients' connections and handles, and supervises the workers.
// It never calls OpenCL and never blocks.
//
// A request enters at connection.c, is checked by requests.c or submissions.c, and leaves as an
// order for a worker. The worker's answer comes back through supervisor.c and answers.c.
#pragma once

#include <uv.h>

#include "daemon/server/config.h"
#include "daemon/server/discovery.h"
#include "daemon/server/supervisor.h"

struct server {
    const struct config *config;
    uv_loop_t loop;
    uv_signal_t stop_signals[2];
    struct listener *listener;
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
};

// Serves until SIGTERM or SIGINT, and returns the exit status of the process.
int server_main(const struct config *config);
