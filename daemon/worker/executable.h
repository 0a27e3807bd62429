// A plan made ready for a device: its kernels built, and its constants in place.
#pragma once

#include "daemon/worker/constants.h"
#include "daemon/worker/launcher.h"
#include "daemon/worker/side.h"

// Where one run keeps its data.
struct bindings {
    struct place *values, *results;
    struct place scratch, header;
    int lane;
};

struct executable {
    struct device *device;
    struct plan plan;
    struct constant **constants; // By buffer.
    struct plan_kernels kernels;
    struct launcher launcher;
};

// For tasks. Takes the plan. This compiles, and waits for the device. NULL on failure. Plans that
// share the lock `setup`, which may be NULL, take turns, so that no constant is made twice.
struct executable *executable_new(struct worker *worker, struct plan *taken,
                                  struct constants *store, pthread_mutex_t *setup,
                                  struct error *error);
void executable_free(struct executable *executable);

// Enqueues a part of a launch, from step_part.
void executable_launch(struct executable *executable, size_t index, struct range part,
                       const struct bindings *bindings, struct event **timed, struct error *error);
// For tasks: enqueues all of its launches. The bindings are for the side lane.
void executable_run(struct executable *executable, struct side *side,
                    const struct bindings *bindings, struct error *error);

// Sets the error if the header, read back after a run, tells of an index out of range.
void plan_check_header(const struct plan *plan, const struct job_header *header,
                       struct error *error);
