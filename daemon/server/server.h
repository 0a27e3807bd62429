// The server: one event loop that owns the clients' connections and handles, and supervises the
// workers. It never calls OpenCL and never blocks. server.c starts and wires the parts.
//
// Its folders, lowest first. Each includes only the folders before it:
//
//     config/    the configuration, and the fixed limits
//     io/        sockets, child processes, systemd, and the links to the feed and the gateway
//     objects/   accounts and their charges, and the objects that handles name
//     workers/   the worker processes, and the sending of orders to them
//     clients/   connections, names, and jobs from Submit to Completion
//     requests/  a handler for each request
//
// A request enters at clients/connection.c, goes through requests/dispatch.c to its handler, and
// leaves as an order for a worker. The worker's answer comes back through workers/supervisor.c and
// clients/notices.c.
#pragma once

#include "daemon/server/config/config.h"

// Serves until SIGTERM or SIGINT, and returns the exit status of the process.
int server_main(const struct config *config);
