// What the server does when a shared worker reports something, or dies.
#pragma once

#include "daemon/server/workers/supervisor.h"

// For a supervisor whose owner is the `struct client_set`.
extern const struct supervisor_handlers shared_worker_handlers;
