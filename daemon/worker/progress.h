// Tells clients that wait long for planning and compiling how far that work has come.
//
// The waits are sampled a few times a second while tasks run, so a warm job pays nothing.
#pragma once

#include "daemon/worker/process.h"

// Returns when to call again, or 0.
uint64_t progress_report(struct worker_process *process, uint64_t now);
