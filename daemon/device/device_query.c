#include "daemon/device/device_query.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_PLATFORMS = 32, MAX_PLATFORM_DEVICES = 64 };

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

static bool has_extension(cl_device_id device, const char *extension) {
    struct arena arena = {0};
    bool found = strstr(opencl_text(&arena, device, CL_DEVICE_EXTENSIONS), extension);
    arena_deinit(&arena);
    return found;
}

char *opencl_pci_address(struct arena *arena, cl_device_id device) {
    cl_device_pci_bus_info_khr at;
    cl_device_topology_amd amd;
    if (has_extension(device, "cl_khr_pci_bus_info") &&
        !clGetDeviceInfo(device, CL_DEVICE_PCI_BUS_INFO_KHR, sizeof at, &at, NULL))
        return arena_format(arena, "%04x:%02x:%02x.%x", at.pci_domain, at.pci_bus, at.pci_device,
                            at.pci_function);
    if (has_extension(device, "cl_amd_device_attribute_query") &&
        !clGetDeviceInfo(device, CL_DEVICE_TOPOLOGY_AMD, sizeof amd, &amd, NULL) &&
        amd.raw.type == CL_DEVICE_TOPOLOGY_TYPE_PCIE_AMD)
        return arena_format(arena, "0000:%02hhx:%02hhx.%hhx", amd.pcie.bus, amd.pcie.device,
                            amd.pcie.function);
    return arena_format(arena, "%s", "");
}

// Intel's GPUs count each execution unit, of which a work-group takes a whole subslice.
uint32_t opencl_multiprocessors(cl_device_id device) {
    uint64_t each = has_extension(device, "cl_intel_device_attribute_query")
                        ? opencl_number(device, CL_DEVICE_NUM_EUS_PER_SUB_SLICE_INTEL)
                        : 1;
    return (uint32_t)MAX(opencl_number(device, CL_DEVICE_MAX_COMPUTE_UNITS) / MAX(each, 1), 1);
}

int opencl_least_subgroup_size(cl_device_id device) {
    size_t sizes[16] = {0};
    if (has_extension(device, "cl_intel_required_subgroup_size"))
        clGetDeviceInfo(device, CL_DEVICE_SUB_GROUP_SIZES_INTEL, sizeof sizes, sizes, NULL);
    size_t least = sizes[0];
    for (size_t i = 1; i < LENGTH(sizes) && sizes[i]; i++) least = MIN(least, sizes[i]);
    return (int)least;
}

static char *uuid_text(struct arena *arena, cl_device_id device) {
    unsigned char bytes[CL_UUID_SIZE_KHR];
    char *text = arena_format(arena, "%s", "");
    if (!has_extension(device, "cl_khr_device_uuid") ||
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
    description->uuid = uuid_text(arena, device);
    description->kind = kind_of(device);
    description->compute_units = (uint32_t)opencl_number(device, CL_DEVICE_MAX_COMPUTE_UNITS);
    description->memory = opencl_number(device, CL_DEVICE_GLOBAL_MEM_SIZE);
    description->max_allocation = opencl_number(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    return description;
}

// A name can change with the driver's release, so it serves only where nothing better is told.
// Devices that nothing tells apart are numbered.
static char *identify(struct arena *arena, cl_device_id device, const device_list *earlier) {
    const char *mark = uuid_text(arena, device);
    if (!*mark) mark = opencl_pci_address(arena, device);
    if (!*mark) mark = opencl_text(arena, device, CL_DEVICE_NAME);
    const char *stem = arena_format(arena, "%s, %s, ",
                                    opencl_platform_text(arena, device, CL_PLATFORM_NAME), mark);
    size_t twins = 0;
    for (size_t i = 0; i < earlier->count; i++)
        twins += !strncmp(earlier->items[i].identity, stem, strlen(stem));
    return arena_format(arena, "%s%zu", stem, twins);
}

device_list opencl_list_devices(struct arena *arena) {
    // Mesa shows no GPU unless it is asked to.
    setenv("RUSTICL_ENABLE", "radeonsi,iris", false);
    device_list list = {0};
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_device_id devices[MAX_PLATFORM_DEVICES];
    cl_uint platform_count, count;
    if (clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count)) return list;
    for (cl_uint p = 0; p < MIN(platform_count, MAX_PLATFORMS); p++) {
        if (clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MAX_PLATFORM_DEVICES, devices, &count))
            continue;
        for (cl_uint d = 0; d < MIN(count, MAX_PLATFORM_DEVICES); d++) {
            struct listed_device device = {devices[d], identify(arena, devices[d], &list)};
            LIST_ADD(arena, list, device);
        }
    }
    return list;
}

cl_device_id opencl_find_device(const char *identity) {
    struct arena arena = {0};
    device_list list = opencl_list_devices(&arena);
    cl_device_id found = NULL;
    for (size_t i = 0; i < list.count; i++)
        if (!strcmp(list.items[i].identity, identity)) found = list.items[i].id;
    arena_deinit(&arena);
    return found;
}
