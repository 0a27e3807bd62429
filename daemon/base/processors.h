// The processors that this process may run on.
#pragma once

#include <sched.h>
#include <stddef.h>

// The call fails only on a machine with more processors than a cpu_set_t holds.
static inline size_t processor_count(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) ? CPU_SETSIZE : CPU_COUNT(&allowed);
}
