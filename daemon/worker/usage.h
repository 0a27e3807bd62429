// Tells the server what each client and account has used.
#pragma once

#include "daemon/worker/state.h"

// Sends what has changed, at most ten times a second. Returns when to call again, or 0.
uint64_t usage_report(struct worker *worker, uint64_t now);
// Sends it now.
void usage_flush(struct worker *worker);
