// The two functions that each kind of request has in the table of dispatch.c.
#pragma once

#include "daemon/server/clients/connection.h"

// Serves a request. It may keep the request's body, if it clears the pointer to it, and may take
// descriptors out of the frame.
typedef void serve_function(struct connection *connection, Cld__Request *request,
                            struct frame *frame);
// Fails a request that has a part which this daemon does not know. The request fails as it would
// for any other cause, and takes the handle that it would have taken.
typedef void fail_function(struct connection *connection, Cld__Request *request,
                           struct error *error);

// Answers the request that is being served with an Outcome, which has the error's status.
void send_outcome(struct connection *connection, struct error *error);
// The same for an Outcome that the caller has filled with more.
void send_full_outcome(struct connection *connection, Cld__Outcome *outcome, struct error *error);

// For a request that takes no handle.
fail_function fail_with_outcome;
