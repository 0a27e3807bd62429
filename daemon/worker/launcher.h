// The kernels of a list of launches, and what their arguments were last set to.
//
// Launches with equal source share a kernel the first time, since many plans run only once. From
// the second time on each has its own, and sets only the arguments that have changed.
#pragma once

#include "daemon/codegen/plan.h"
#include "daemon/device/device.h"

struct launcher {
    const launch_list *list;
    struct bound_launch *launches;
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

static inline struct range whole_launch(const struct launch *launch) {
    return (struct range){0, launch->groups};
}

// `places` are those of the launch's buffers, in order. A call to CLBlast is always whole.
void launcher_enqueue(struct launcher *launcher, struct queue *queue, size_t index,
                      struct range groups, const struct place *places, struct event **timed,
                      struct error *error);
