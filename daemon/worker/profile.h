// The device's own times for each launch of a job that asks for them.
#pragma once

#include "daemon/codegen/plan.h"
#include "daemon/device/device.h"

enum { MAX_PROFILED = 1 << 16 }; // Launches, so that the completion fits in a frame.

// It starts as {0}, and lives in the arena that its calls are given.
struct profile {
    LIST(Cld__Launch *) launches;
    LIST(struct event *) events;
};

// Where the launch is to leave its event. Valid until the next call.
struct event **profile_add(struct profile *profile, struct arena *arena,
                           const struct launch *launch);
// Once the launches are done: fills in their times, and frees their events.
void profile_finish(struct profile *profile);
