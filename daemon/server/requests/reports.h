// Query: the daemon's report on its workers, clients, accounts and names. It waits for no worker.
#pragma once

#include "daemon/server/requests/handler.h"

serve_function serve_query;
