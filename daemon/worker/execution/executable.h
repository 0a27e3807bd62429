// A plan made ready for a device: its kernels built, and its constants in place.
#pragma once

#include "daemon/worker/execution/cost.h"
#include "daemon/worker/execution/launcher.h"
#include "daemon/worker/execution/side_stream.h"
#include "daemon/worker/memory/constants.h"

// How launches are run. The two latter ways are by direct calls: see executable_takes_calls.
enum launching { BY_DRIVER, BY_QUEUED_CALLS, ON_THIS_THREAD };

// Where one run of an executable keeps its data.
struct bindings {
    struct place *values, *results;
    struct memory *scratch[MOST_SCRATCH_BLOCKS];
    struct place header;
    int stream;
    enum launching way;
    int64_t trips[MAX_LOOP_DEPTH]; // The present trip of the loop at each depth.
};

struct executable {
    struct device *device;
    struct plan plan;
    struct constant **constants; // By buffer.
    struct plan_kernels kernels;
    struct launcher launcher;
    struct cost cost;
    struct estimates *estimates;
    uint64_t latency_ns; // From the enqueuing of its latest slice to that slice's end.
    enum { CALLS_UNDECIDED, CALLS_ALLOWED, CALLS_REFUSED } calls;
    bool suits_one_thread;
};

// For tasks. Takes the plan. This compiles, and waits for the device. NULL on failure. Plans that
// share the lock `setup`, which may be NULL, take turns, so that no constant is made twice.
struct executable *executable_new(struct side_stream *side_stream, struct plan *taken,
                                  struct constants *store, pthread_mutex_t *setup,
                                  struct error *error);
void executable_free(struct executable *executable);

// Whether the plan can be run by direct calls of its kernels.
bool executable_takes_calls(struct executable *executable);
// Enqueues a part of a launch, from step_part.
void executable_launch(struct executable *executable, size_t index, struct range part,
                       const struct bindings *bindings, struct event **timed, struct error *error);
// For tasks: enqueues all of the launches. The bindings are for the side stream.
void executable_run(struct executable *executable, struct side_work *work,
                    const struct bindings *bindings, struct error *error);

// Sets the error if the header, read back after a run, tells of an index out of range.
void plan_check_header(const struct plan *plan, const struct job_header *header,
                       struct error *error);
