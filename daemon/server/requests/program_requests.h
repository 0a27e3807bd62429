// Load: a new program from a graph and its constants, or a published program by its name.
#pragma once

#include "daemon/server/requests/handler.h"

serve_function serve_load;
fail_function fail_load;
