// What the server does when a private worker reports something, or dies. Such a worker may run its
// client's native code, so its notices are checked as a client's requests are.
#pragma once

#include "daemon/server/workers/supervisor.h"

// For private_workers_start, with the client's connection as the owner.
extern const struct supervisor_handlers private_worker_handlers;
