// Checks the handles and regions that a job names, so that a worker can trust them.
#pragma once

#include "daemon/server/connection.h"

// Finds the device that the job must run on, and sends its worker what the job needs there.
bool operands_resolve(struct connection *connection, const Cld__Submit *submit, uint32_t *device,
                      struct error *error);
