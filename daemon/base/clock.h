// The monotonic clock, in nanoseconds, and deadlines on it.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/param.h>
#include <time.h>

#define SECOND_NS UINT64_C(1000000000)

static inline uint64_t monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec;
}

// The earlier of two deadlines, where 0 is never.
static inline uint64_t min_deadline(uint64_t a, uint64_t b) { return a && b ? MIN(a, b) : a + b; }

// As pthread_cond_wait, for at most `duration_ns`. False on a timeout.
static inline bool condition_wait_for(pthread_cond_t *condition, pthread_mutex_t *lock,
                                      uint64_t duration_ns) {
    uint64_t end = monotonic_ns() + duration_ns;
    struct timespec until = {(time_t)(end / SECOND_NS), (long)(end % SECOND_NS)};
    return pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until) == 0;
}
