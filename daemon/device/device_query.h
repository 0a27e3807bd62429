// Asks OpenCL which devices there are, and what they are like.
#pragma once

#include "cld.pb-c.h"
#include "daemon/base/allocate.h"
#include "daemon/device/opencl.h"

// A device, with a text that means the same device in every process. Its place in OpenCL's lists
// would not do, because a platform can be missing in one process, such as a confined one.
struct listed_device {
    cl_device_id id;
    char *identity;
};

typedef LIST(struct listed_device) device_list;

// The devices of all platforms. A platform that is broken has no devices, and hides no other.
device_list opencl_list_devices(struct arena *arena);
// NULL if there is no such device.
cl_device_id opencl_find_device(const char *identity);

// Any numeric property of up to 64 bits, or 0.
uint64_t opencl_number(cl_device_id device, cl_device_info property);
// Any property that is a string, or "".
char *opencl_text(struct arena *arena, cl_device_id device, cl_device_info property);
// NULL if the driver does not tell.
cl_platform_id opencl_platform(cl_device_id device);
// A string property of the device's platform, or "".
char *opencl_platform_text(struct arena *arena, cl_device_id device, cl_platform_info property);

// Such as "0000:01:00.0", or "" if the driver does not tell.
char *opencl_pci_address(struct arena *arena, cl_device_id device);
// How many parts of the device run work-groups by themselves. Unlike OpenCL's count of compute
// units, this number can be compared between vendors.
uint32_t opencl_multiprocessors(cl_device_id device);
// The least size of subgroup that a kernel can require, or 0 if it cannot require any.
int opencl_least_subgroup_size(cl_device_id device);
// Whether the device's memory is the host's: a CPU, or a GPU that is integrated.
bool opencl_shares_host_memory(cl_device_id device);
// The description that clients get, but for its list of facts.
Cld__Device *opencl_describe(struct arena *arena, cl_device_id device);
