// Keeps track of which binaries are in the cache of NVIDIA's driver.
//
// NVIDIA's binaries are PTX, which its driver compiles once more while every launch of the process
// waits, unless the driver's own cache has the result. That cache cannot be asked, so an empty file
// beside it notes each binary that it has seen. The notes go whenever any of the driver's files do.
#pragma once

#include "daemon/base/digest.h"
#include "daemon/device/device.h"

// Whether a compiler process must load the binary with this key first, or the worker would stall.
bool driver_cache_lacks(const struct device *device, const struct digest *key);
// Notes that the driver has loaded the binary with this key.
void driver_cache_note(const struct device *device, const struct digest *key);
