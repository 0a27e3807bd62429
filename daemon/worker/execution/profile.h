// The device's own times for each launch of a job that asks for them.
#pragma once

#include "daemon/compiler/codegen/plan.h"
#include "daemon/device/device.h"

// All but the first member start as 0.
struct profile {
    struct arena *arena;
    LIST(Cld__Launch *) launches;
    LIST(struct profiled_part {
        Cld__Launch *launch;
        struct event *event;
    })
    parts;
    bool is_full;
};

// Where a part of the launch is to leave its event, valid until the next call. NULL once
// the profile is full.
struct event **profile_add(struct profile *profile, const struct launch *launch, struct range part);
// Once the launches are done: fills in their times, and frees their events. A launch in several
// parts lasts as long as they do together.
void profile_finish(struct profile *profile);
