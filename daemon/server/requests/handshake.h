// Hello, a connection's first request: authenticates a remote client, grants capabilities, and
// answers with Welcome or Goodbye.
#pragma once

#include "daemon/server/requests/handler.h"

serve_function serve_hello;

// After a reload: closes the connections of remote clients whose credentials no longer lead to
// their account, and of clients that may no longer bring kernels.
void recheck_handshakes(struct client_set *clients);
