// A plan made ready for a device: its kernels built, and its constants in place.
#pragma once

#include "daemon/worker/constants.h"
#include "daemon/worker/launcher.h"

// Where one run keeps its data.
struct bindings {
    struct place *values, *results;
    struct place scratch, header;
};

struct executable {
    struct plan plan;
    struct constant **constants; // By buffer.
    struct launcher launcher;
};

// Takes the plan. This compiles, and waits for the device. NULL on failure.
struct executable *executable_new(struct device *device, struct plan *taken,
                                  struct constants *store, struct error *error);
void executable_free(struct executable *executable);

// Enqueues one launch.
void executable_launch(struct executable *executable, struct queue *queue, size_t index,
                       const struct bindings *bindings, struct event **timed, struct error *error);

// Sets the error if the header, read back after a run, tells of an index out of range.
void plan_check_header(const struct plan *plan, const struct job_header *header,
                       struct error *error);
