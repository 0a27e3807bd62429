// Share, NewBlob and Write: a client's host memory.
//
// A local client passes memfds. A remote client uploads the bytes instead, into memfds that the
// server makes for it, and the rest of the daemon treats those as it does a local client's.
#pragma once

#include "daemon/server/requests/handler.h"

serve_function serve_share, serve_new_blob, serve_write;
fail_function fail_share, fail_new_blob, fail_write;
