// What Linux tells of memory, in /proc and in the files of control groups.
#pragma once

#include "daemon/base/reserve.h"

// The machine's memory or, where that has less, that of this process's control group or of one
// above it. Page cache counts as free, and swap does not. `root` is "", except for tests.
struct supply meminfo_physical(const char *root);
// The bytes that the machine has, whatever the limits.
uint64_t meminfo_machine(void);

// All zeros for a process that has gone.
struct process_memory {
    uint64_t address, data; // As RLIMIT_AS and RLIMIT_DATA count.
    uint64_t anonymous;     // Pages of its own that it has touched, in memory or in swap.
    uint64_t threads;
};

// 0 is this process.
struct process_memory meminfo_process(int pid);
