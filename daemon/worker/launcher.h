// The kernels of a list of launches, and what their arguments were last set to.
//
// Launches with equal source share a kernel the first time, since many plans run only once. From
// the second time on each has its own, and sets only the arguments that have changed.
#pragma once

#include "daemon/codegen/plan.h"
#include "daemon/device/device.h"

struct launcher {
    struct bound_launch *launches;
    size_t count;
    LIST(struct original {
        const char *source;
        struct kernel *kernel;
    })
    originals;
};

// Builds the kernels of all launches, or of those that write a buffer which is `wanted`. Its memory
// is the plan's. Call launcher_deinit even if the error is set.
void launcher_init(struct launcher *launcher, struct device *device, struct plan *plan,
                   const launch_list *launches, const bool *wanted, struct error *error);
void launcher_deinit(struct launcher *launcher);

// `places` are those of the launch's buffers, in order.
void launcher_enqueue(struct launcher *launcher, struct queue *queue, size_t index,
                      const struct place *places, struct event **timed, struct error *error);
