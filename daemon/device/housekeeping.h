// A thread that gives back what building has left: idle compiler processes, unused programs, room
// on the disk, and freed memory. All of that takes too long for the thread that runs jobs.
#pragma once

#include "daemon/device/device.h"

struct housekeeping;

struct housekeeping *housekeeping_start(struct device *device, struct error *error);
// Waits for the thread to end. Accepts NULL.
void housekeeping_stop(struct housekeeping *housekeeping);
