// Takes a worker's notices, or its death, to the client concerned. This is the part that shared
// and private workers have in common: shared_notices.c and private_notices.c call it.
#pragma once

#include "daemon/server/clients/connection.h"

// Takes a notice for this client. False if it answers nothing that the client has asked.
bool notices_deliver(struct connection *connection, uint32_t device, Cld__Notice *notice,
                     const struct frame *frame);
// Takes a notice that is for no connection. It may be the result of a peer copy's read.
void notices_deliver_to_peer_copy(struct client_set *clients, const struct supervisor *supervisor,
                                  const Cld__Notice *notice, const struct frame *frame);

// The client's worker on this device has died. Its pending Loads there fail, and its jobs there are
// sent again or fail.
void notices_lose_pending(struct connection *connection, uint32_t device, struct error *error);
// This worker has died. The jobs whose peer copies were reading from it are aborted.
void notices_lose_peer_copies(struct client_set *clients, const struct supervisor *supervisor,
                              const struct error *error);
