// NVIDIA's binaries are PTX, which its driver compiles once more while every launch of the process
// waits, unless the driver's own cache has the result. That cache cannot be asked, so an empty file
// beside it notes each binary that it has seen. The notes go whenever any of the driver's files do.
#pragma once

#include "daemon/device/opencl.h"

// Whether a helper must load the binary with this key, before this process can without a stall.
bool driver_cache_lacks(const struct device *device, const struct digest *key);
// To be called once the driver has loaded the binary.
void driver_cache_note(const struct device *device, const struct digest *key);
