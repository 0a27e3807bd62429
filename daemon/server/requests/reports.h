// What the daemon tells a client about itself. None of it waits for a worker.
#pragma once

#include "daemon/server/clients/connection.h"

void reports_send_welcome(struct connection *connection, uint32_t version);
void reports_send_report(struct connection *connection);
