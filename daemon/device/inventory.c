// Finds and describes devices.
#include <string.h>

#include "daemon/device/opencl.h"

enum { MAX_PLATFORMS = 32, MAX_DEVICES = 64 };

static cl_uint list_platforms(cl_platform_id *platforms) {
    cl_uint count = 0;
    return clGetPlatformIDs(MAX_PLATFORMS, platforms, &count) ? 0 : MIN(count, MAX_PLATFORMS);
}

// A platform that is broken has no devices, and hides no other.
static cl_uint list_devices(cl_platform_id platform, cl_device_id *devices) {
    cl_uint count = 0;
    cl_int code = clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MAX_DEVICES, devices, &count);
    return code ? 0 : MIN(count, MAX_DEVICES);
}

bool opencl_find_device(uint32_t platform_index, uint32_t device_index, cl_device_id *device) {
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_device_id devices[MAX_DEVICES];
    if (platform_index >= list_platforms(platforms) ||
        device_index >= list_devices(platforms[platform_index], devices))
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

static char *platform_name(struct arena *arena, cl_device_id device) {
    cl_platform_id platform = NULL;
    char name[256] = "";
    clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL);
    clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof name - 1, name, NULL);
    return arena_format(arena, "%s", name);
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
    description->platform = platform_name(arena, device);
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

void device_enumerate(struct arena *arena, Cld__Inventory *inventory) {
    LIST(Cld__Inventory__Entry *) entries = {0};
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_device_id devices[MAX_DEVICES];
    for (cl_uint p = 0, platform_count = list_platforms(platforms); p < platform_count; p++)
        for (cl_uint d = 0, count = list_devices(platforms[p], devices); d < count; d++) {
            if (!opencl_number(devices[d], CL_DEVICE_AVAILABLE)) continue;
            Cld__Inventory__Entry *entry = ARENA_NEW(arena, Cld__Inventory__Entry, 1);
            cld__inventory__entry__init(entry);
            entry->device = opencl_describe(arena, devices[d]);
            opencl_add_facts(arena, devices[d], entry->device);
            entry->platform_index = p;
            entry->device_index = d;
            entry->shares_host_memory = opencl_shares_host_memory(devices[d]);
            LIST_ADD(arena, entries, entry);
        }
    cld__inventory__init(inventory);
    inventory->entries = entries.items;
    inventory->n_entries = entries.count;
}
