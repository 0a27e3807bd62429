// Serves a client's requests. A bad request fails alone; a broken protocol closes the connection.
#pragma once

#include "daemon/server/clients/connection.h"

// Takes the descriptors that it keeps out of the frame.
void request_serve(struct connection *connection, struct frame *frame);
// Serves the requests that waited for a model of the configuration, if it has come or failed.
void requests_unpark(struct server *server);
