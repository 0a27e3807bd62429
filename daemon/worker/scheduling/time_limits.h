// The lengths of time by which the scheduler judges work on a device.
#pragma once

#include "daemon/worker/core/context.h"

// In seconds.
struct time_limits {
    double slice;
    double queuing;     // The longest slice that another is queued behind.
    double overlapping; // The longest job that leaves room for another beside it.
    double batching;    // The longest job that gains from a batch.
    bool overtakes;     // A higher class gets on sooner beside a lower one than behind it.
};

// A CPU's slices are longer, since handing one over takes a processor from its kernels.
static inline struct time_limits time_limits_of(const struct worker *worker) {
    static const struct time_limits gpu = {0.5e-3, 1e-3, 2e-3, 2e-3, true},
                                    cpu = {8e-3, 4e-3, 1e-3, 32e-3, false};
    struct time_limits limits = device_info(worker->device)->vector_bytes ? cpu : gpu;
    if (worker->settings->slice_us) limits.slice = (double)worker->settings->slice_us * 1e-6;
    return limits;
}
