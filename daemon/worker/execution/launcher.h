// The kernels of a list of launches, and the values that their arguments were last set to.
//
// Launches with equal source share a kernel the first time, since many plans run only once. From
// the second time on each launch has its own kernel, and sets only the arguments that have changed.
#pragma once

#include "daemon/compiler/codegen/plan.h"
#include "daemon/device/device.h"

// One kernel for each distinct source of a plan, those of its setup included.
struct plan_kernels {
    LIST(const char *) sources;
    struct kernel **kernels;
};

// Compiles the kernels. Allocates in the plan's arena. Call plan_kernels_deinit even if the error
// is set.
void plan_kernels_init(struct plan_kernels *kernels, struct device *device, struct plan *plan,
                       struct error *error);
void plan_kernels_deinit(struct plan_kernels *kernels);

struct launcher {
    const launch_list *list;
    struct bound_launch *launches;
};

// Borrows the kernels, and allocates in the arena.
void launcher_init(struct launcher *launcher, struct arena *arena, const launch_list *launches,
                   const struct plan_kernels *kernels);
void launcher_deinit(struct launcher *launcher);

// `places` has the place of each of the launch's buffers, in order. `part` comes from step_part
// (step.h).
void launcher_enqueue(struct launcher *launcher, struct queue *queue, size_t index,
                      struct range part, const struct place *places, struct event **timed,
                      struct error *error);
