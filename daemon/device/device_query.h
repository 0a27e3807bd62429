// Asks OpenCL which devices there are, and what they are like.
#pragma once

#include "cld.pb-c.h"
#include "daemon/base/allocate.h"
#include "daemon/device/opencl.h"

enum { MAX_PLATFORMS = 32, MAX_PLATFORM_DEVICES = 64 };

// Each returns how many it has listed. A platform that is broken has no devices, and hides no
// other.
cl_uint opencl_list_platforms(cl_platform_id platforms[MAX_PLATFORMS]);
cl_uint opencl_list_devices(cl_platform_id platform, cl_device_id devices[MAX_PLATFORM_DEVICES]);
// The indexes are those of the two lists. False if there is no such device.
bool opencl_find_device(uint32_t platform_index, uint32_t device_index, cl_device_id *device);

// Any numeric property of up to 64 bits, or 0.
uint64_t opencl_number(cl_device_id device, cl_device_info property);
// Any property that is a string, or "".
char *opencl_text(struct arena *arena, cl_device_id device, cl_device_info property);
// NULL if the driver does not tell.
cl_platform_id opencl_platform(cl_device_id device);
// A string property of the device's platform, or "".
char *opencl_platform_text(struct arena *arena, cl_device_id device, cl_platform_info property);

// Whether the device's memory is the host's: a CPU, or a GPU that is integrated.
bool opencl_shares_host_memory(cl_device_id device);
// The description that clients get, but for its list of facts.
Cld__Device *opencl_describe(struct arena *arena, cl_device_id device);
