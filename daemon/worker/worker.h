// The entry points of the server's child processes. Each takes ownership of `link`, a stream
// socket that speaks proto/worker.proto, and returns the exit status of the process.
#pragma once

#include "daemon/base/settings.h"

// Sends one Inventory of every device of every platform.
int probe_main(int link);

// Serves one device until the link closes. Logs why, if it cannot.
int worker_main(int link, const struct worker_settings *settings);
