// Tells the server what each client and account has used.
#pragma once

#include "daemon/worker/process.h"

// Sends what has changed, at most ten times a second. Returns when to call again, or 0.
uint64_t usage_report(struct worker_process *process, uint64_t now);
// Sends what has changed now, and frees the accounts that nothing refers to.
void usage_flush(struct worker_process *process);
