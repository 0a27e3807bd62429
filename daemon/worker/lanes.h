// The slices that are on the device, and how much of its time each takes.
//
// A lane is a queue with up to two slices: one running and one behind it. A waiter thread for each
// learns when they are done, because OpenCL's callbacks are slow and do not fire on failure. While
// several lanes are busy, the device's time is split evenly among them.
#pragma once

#include "daemon/worker/cost.h"
#include "daemon/worker/state.h"

enum { LANE_DEPTH = 2 };

struct slice {
    struct job *job;
    struct forecast forecast;
    uint64_t enqueued_ns, ended_ns, device_ns;
    struct event *event; // NULL tells the waiter to stop.
    struct error error;
};

struct lanes *lanes_new(struct worker *worker);
// No slice may be left.
void lanes_free(struct lanes *lanes);

// The job of a lane's slice, counted from the oldest. NULL past the last.
struct job *lanes_job(const struct lanes *lanes, int lane, int position);

// The seconds that the slices in a lane were expected to take.
double lanes_forecast(const struct lanes *lanes, int number);

// When the oldest slice was enqueued, or 0 if there is none.
uint64_t lanes_oldest_ns(struct lanes *lanes);

// A slice's commands are enqueued between these two. With `wait`, which needs the lane to have been
// empty, the caller's own thread waits for them.
struct slice *lanes_open(struct lanes *lanes, int lane, struct job *job);
void lanes_close(struct lanes *lanes, int number, bool wait);
// The slice that ended first of those that are done, or NULL. Valid until the next lanes_open.
const struct slice *lanes_collect(struct lanes *lanes);
