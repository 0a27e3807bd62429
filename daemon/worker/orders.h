// Carries out the server's orders (proto/worker.proto).
#pragma once

#include "daemon/worker/process.h"

// Carries out the orders that have arrived. False once the server has gone.
bool orders_read(struct worker_process *process);
// The client's jobs are cancelled and never answered, and its handles are released.
void client_leave(struct worker_client *client);
