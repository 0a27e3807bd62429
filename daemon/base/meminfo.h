// What Linux tells of memory, in /proc and in the files of control groups.
#pragma once

#include "daemon/base/reserve.h"

// The machine's memory or, where that has less, that of this process's control group or of one
// above it. Page cache counts as free. So does half of the machine's free swap, where idle pages of
// other processes can go: not all of it, since swap may be compressed memory. `root` is "", except
// for tests.
struct supply meminfo_physical(const char *root);
// The bytes that the machine has, whatever the limits.
uint64_t meminfo_machine(void);

struct process_memory {
    uint64_t address, data; // As RLIMIT_AS and RLIMIT_DATA count.
    uint64_t anonymous;     // Pages of its own that it has touched, in memory or in swap.
    uint64_t stacks;        // The part of `data` that its threads have.
};

struct process_memory meminfo_process(void);
// The size of a new thread's stack.
uint64_t meminfo_stack(void);
