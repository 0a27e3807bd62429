// Takes what a worker says, or its death, to the clients concerned.
#pragma once

#include "daemon/server/workers/supervisor.h"

// For a supervisor whose owner is the server.
extern const struct supervisor_handlers answer_handlers;

struct connection;

// A worker's notice for this client. False if it answers nothing that was asked.
bool answers_take(struct connection *connection, uint32_t device, Cld__Notice *notice,
                  const struct frame *frame);
// The client's worker on that device will answer nothing more.
void answers_give_up(struct connection *connection, uint32_t device, struct error *error);
