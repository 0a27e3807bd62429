// Gets the program for a source: from memory, else from the disk cache, else by compiling it.
#pragma once

#include "daemon/device/device.h"
#include "daemon/device/opencl.h"

// Returns a new reference, or NULL after a failure. Compiling waits for a permit, in the turn of
// this thread's requester (fair_semaphore.h).
cl_program program_obtain(struct device *device, const char *source, const char *options,
                          struct error *error);
