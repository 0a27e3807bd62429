// Takes each request to its handler, through a table.
//
// A bad request fails alone. A broken protocol closes the connection.
#pragma once

#include "daemon/server/clients/connection.h"

// The `serve` of a `struct client_set`.
frame_handler dispatch_frame;
// Serves the Loads that waited for a preloaded model, if that model has loaded or failed.
void dispatch_parked(struct client_set *clients);
