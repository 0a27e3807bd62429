// Takes what a worker says, or its death, to the clients concerned.
#pragma once

#include "daemon/server/supervisor.h"

// For a supervisor whose owner is the server.
extern const struct supervisor_handlers answer_handlers;
