// The kernels of a list of launches, and the values that their arguments were last set to.
//
// Launches with equal source share a kernel the first time, since many plans run only once. From
// the second time on each launch has its own kernel, and sets only the arguments that have changed.
#pragma once

#include "daemon/compiler/codegen/plan.h"
#include "daemon/device/device.h"

typedef LIST(const char *) source_list;

// Adds each distinct source of the plan, those of its setup included.
void plan_list_sources(const struct plan *plan, struct arena *arena, source_list *sources);
// Adds the source of the device's locator, if the device still needs one (device.h).
bool list_locator_source(struct device *device, struct arena *arena, source_list *sources);
// Compiles the sources side by side, and leaves their programs in the device's caches.
void kernels_precompile(struct device *device, const source_list *sources, struct error *error);

// One kernel for each distinct source of a plan.
struct plan_kernels {
    source_list sources;
    struct kernel **kernels;
    struct direct_kernel **direct; // Each is NULL until launcher_allow_calls.
};

// Compiles the kernels. Allocates in the plan's arena. Call plan_kernels_deinit even if the error
// is set.
void plan_kernels_init(struct plan_kernels *kernels, struct device *device, struct plan *plan,
                       struct error *error);
void plan_kernels_deinit(struct plan_kernels *kernels);
// A kernel that needs many registers can take fewer work-items to a group than its device does.
// Returns the least such limit that a launch exceeds, or 0.
size_t exceeded_group_limit(const struct plan_kernels *kernels, const struct device *device,
                            const struct plan *plan);

struct launcher {
    const launch_list *list;
    struct bound_launch *launches;
};

// Borrows the kernels, and allocates in the arena.
void launcher_init(struct launcher *launcher, struct arena *arena, const launch_list *launches,
                   const struct plan_kernels *kernels);
void launcher_deinit(struct launcher *launcher);

// `places` has the place of each of the launch's buffers, in order. A kernel's place may have no
// memory, and its offset is then an address. `part` comes from step_part (step.h).
void launcher_enqueue(struct launcher *launcher, struct queue *queue, size_t index,
                      struct range part, const struct place *places, struct event **timed,
                      struct error *error);
// Prepares launcher_call. False if some launch cannot be called directly.
bool launcher_allow_calls(struct launcher *launcher, struct device *device);
// The direct call that does what launcher_enqueue would. It holds until the launcher's next use.
// `addresses` is room for MAX_KERNEL_BUFFERS.
struct direct_call launcher_call(struct launcher *launcher, size_t index, struct range part,
                                 const struct place *places, char **addresses);
