// Moves the constants of loaded programs from their memfds to files (weight_file.h). A lease waits
// its turn for `weights_to_disk`, so that a brief one writes nothing. The server then gets the file
// of the lease's program, and passes it on to the client.
#pragma once

#include "daemon/worker/programs/lease.h"

// Serves the leases that are due. Returns when the next one is, or 0.
uint64_t offloading_advance(struct programs *programs, uint64_t now);
