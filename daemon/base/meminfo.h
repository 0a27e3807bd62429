// Reads Linux's figures for memory, from /proc and from the files of control groups.
#pragma once

#include "daemon/base/reserve.h"

// The machine's memory, or that of this process's control group or of a group above it, whichever
// has less. Page cache counts as free. So does half of the machine's free swap, where idle pages of
// other processes can go: not all of it, since swap may be compressed memory. `root` is prefixed to
// every path, and is "" except in tests.
struct supply meminfo_physical(const char *root);
// The bytes that the machine has, whatever the limits.
uint64_t meminfo_machine(void);

struct process_memory {
    uint64_t address, data; // The bytes that count against RLIMIT_AS and RLIMIT_DATA.
    uint64_t anonymous;     // Private pages that it has touched, in memory or in swap.
    uint64_t stacks;        // The part of `data` that is its threads' stacks.
};

struct process_memory meminfo_process(void);
// The size of a new thread's stack.
uint64_t meminfo_stack(void);
