#include "daemon/device/device_query.h"

#include <string.h>

cl_uint opencl_list_platforms(cl_platform_id platforms[MAX_PLATFORMS]) {
    cl_uint count = 0;
    return clGetPlatformIDs(MAX_PLATFORMS, platforms, &count) ? 0 : MIN(count, MAX_PLATFORMS);
}

cl_uint opencl_list_devices(cl_platform_id platform, cl_device_id devices[MAX_PLATFORM_DEVICES]) {
    cl_uint count = 0;
    cl_int code =
        clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MAX_PLATFORM_DEVICES, devices, &count);
    return code ? 0 : MIN(count, MAX_PLATFORM_DEVICES);
}

bool opencl_find_device(uint32_t platform_index, uint32_t device_index, cl_device_id *device) {
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_device_id devices[MAX_PLATFORM_DEVICES];
    if (platform_index >= opencl_list_platforms(platforms) ||
        device_index >= opencl_list_devices(platforms[platform_index], devices))
        return false;
    *device = devices[device_index];
    return true;
}

uint64_t opencl_number(cl_device_id device, cl_device_info property) {
    uint64_t number = 0;
    return clGetDeviceInfo(device, property, sizeof number, &number, NULL) ? 0 : number;
}

char *opencl_text(struct arena *arena, cl_device_id device, cl_device_info property) {
    size_t size = 0;
    clGetDeviceInfo(device, property, 0, NULL, &size);
    char *text = arena_allocate(arena, size + 1, 1);
    clGetDeviceInfo(device, property, size, text, NULL);
    return text;
}

cl_platform_id opencl_platform(cl_device_id device) {
    cl_platform_id platform = NULL;
    clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL);
    return platform;
}

char *opencl_platform_text(struct arena *arena, cl_device_id device, cl_platform_info property) {
    char text[256] = "";
    clGetPlatformInfo(opencl_platform(device), property, sizeof text - 1, text, NULL);
    return arena_format(arena, "%s", text);
}

static char *uuid_text(struct arena *arena, cl_device_id device, const char *extensions) {
    unsigned char bytes[CL_UUID_SIZE_KHR];
    char *text = arena_format(arena, "%s", "");
    if (!strstr(extensions, "cl_khr_device_uuid") ||
        clGetDeviceInfo(device, CL_DEVICE_UUID_KHR, sizeof bytes, bytes, NULL))
        return text;
    for (size_t i = 0; i < sizeof bytes; i++) {
        bool dash = i == 4 || i == 6 || i == 8 || i == 10;
        text = arena_format(arena, "%s%s%02x", text, dash ? "-" : "", bytes[i]);
    }
    return text;
}

// A simulator claims to be every kind at once, and must not be taken for a GPU.
static Cld__DeviceKind kind_of(cl_device_id device) {
    switch (opencl_number(device, CL_DEVICE_TYPE) & ~(uint64_t)CL_DEVICE_TYPE_DEFAULT) {
    case CL_DEVICE_TYPE_CPU: return CLD__DEVICE_KIND__DEVICE_KIND_CPU;
    case CL_DEVICE_TYPE_GPU: return CLD__DEVICE_KIND__DEVICE_KIND_GPU;
    case CL_DEVICE_TYPE_ACCELERATOR: return CLD__DEVICE_KIND__DEVICE_KIND_ACCELERATOR;
    default: return CLD__DEVICE_KIND__DEVICE_KIND_OTHER;
    }
}

bool opencl_shares_host_memory(cl_device_id device) {
    return opencl_number(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU ||
           opencl_number(device, CL_DEVICE_HOST_UNIFIED_MEMORY);
}

Cld__Device *opencl_describe(struct arena *arena, cl_device_id device) {
    Cld__Device *description = ARENA_NEW(arena, Cld__Device, 1);
    cld__device__init(description);
    description->name = opencl_text(arena, device, CL_DEVICE_NAME);
    description->vendor = opencl_text(arena, device, CL_DEVICE_VENDOR);
    description->platform = opencl_platform_text(arena, device, CL_PLATFORM_NAME);
    description->version = opencl_text(arena, device, CL_DEVICE_VERSION);
    description->driver = opencl_text(arena, device, CL_DRIVER_VERSION);
    description->extensions = opencl_text(arena, device, CL_DEVICE_EXTENSIONS);
    description->uuid = uuid_text(arena, device, description->extensions);
    description->kind = kind_of(device);
    description->compute_units = (uint32_t)opencl_number(device, CL_DEVICE_MAX_COMPUTE_UNITS);
    description->memory = opencl_number(device, CL_DEVICE_GLOBAL_MEM_SIZE);
    description->max_allocation = opencl_number(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    return description;
}
