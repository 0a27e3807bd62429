// Lists the machine's devices, each with the facts that `cldctl devices --all` shows. The keys of
// facts are only ever added to, and a fact that a driver does not tell is left out.
#include <inttypes.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/device/device.h"
#include "daemon/device/device_query.h"

enum { MAX_FORMATS = 512 };

struct fact_list {
    struct arena *arena;
    cl_device_id device;
    LIST(Cld__Property *) facts;
};

static void add_fact(struct fact_list *list, const char *key, const char *value) {
    Cld__Property fact = {PROTOBUF_C_MESSAGE_INIT(&cld__property__descriptor), (char *)key,
                          arena_format(list->arena, "%s", value)};
    if (*value)
        LIST_ADD(list->arena, list->facts, arena_duplicate(list->arena, &fact, sizeof fact));
}

static void add_numbers(struct fact_list *list) {
    static const struct {
        const char *key;
        cl_device_info property;
    } numbers[] = {
        {"vendor_id", CL_DEVICE_VENDOR_ID},
        {"clock_mhz", CL_DEVICE_MAX_CLOCK_FREQUENCY},
        {"address_bits", CL_DEVICE_ADDRESS_BITS},
        {"shares_host_memory", CL_DEVICE_HOST_UNIFIED_MEMORY},
        {"error_correction", CL_DEVICE_ERROR_CORRECTION_SUPPORT},
        {"global_cache_bytes", CL_DEVICE_GLOBAL_MEM_CACHE_SIZE},
        {"cache_line_bytes", CL_DEVICE_GLOBAL_MEM_CACHELINE_SIZE},
        {"local_memory_bytes", CL_DEVICE_LOCAL_MEM_SIZE},
        {"constant_buffer_bytes", CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE},
        {"parameter_bytes", CL_DEVICE_MAX_PARAMETER_SIZE},
        {"printf_buffer_bytes", CL_DEVICE_PRINTF_BUFFER_SIZE},
        {"float_vector_width", CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT},
        {"timer_resolution_ns", CL_DEVICE_PROFILING_TIMER_RESOLUTION},
        {"max_group_size", CL_DEVICE_MAX_WORK_GROUP_SIZE},
        {"max_image_width", CL_DEVICE_IMAGE2D_MAX_WIDTH},
        {"max_image_height", CL_DEVICE_IMAGE2D_MAX_HEIGHT},
        {"max_samplers", CL_DEVICE_MAX_SAMPLERS},
    };
    for (size_t i = 0; i < LENGTH(numbers); i++) {
        uint64_t number = 0;
        if (!clGetDeviceInfo(list->device, numbers[i].property, sizeof number, &number, NULL))
            add_fact(list, numbers[i].key, arena_format(list->arena, "%" PRIu64, number));
    }
    size_t sizes[8];
    if (!clGetDeviceInfo(list->device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sizes, sizes, NULL))
        add_fact(list, "max_group_sizes",
                 arena_format(list->arena, "%zu %zu %zu", sizes[0], sizes[1], sizes[2]));
}

// Adds the name of an image format. Only the formats that a client can ask for have a name.
static void spell_format(struct text *text, cl_image_format format) {
    static const char *const orders[] = {
        [0] = "R", [CL_RG - CL_R] = "RG", [CL_RGBA - CL_R] = "RGBA", [CL_BGRA - CL_R] = "BGRA"};
#define TYPE(type) [type - CL_SNORM_INT8]
    static const char *const types[] = {[0] = "snorm8",
                                        TYPE(CL_SNORM_INT16) = "snorm16",
                                        TYPE(CL_UNORM_INT8) = "unorm8",
                                        TYPE(CL_UNORM_INT16) = "unorm16",
                                        TYPE(CL_SIGNED_INT8) = "i8",
                                        TYPE(CL_SIGNED_INT16) = "i16",
                                        TYPE(CL_SIGNED_INT32) = "i32",
                                        TYPE(CL_UNSIGNED_INT8) = "u8",
                                        TYPE(CL_UNSIGNED_INT16) = "u16",
                                        TYPE(CL_UNSIGNED_INT32) = "u32",
                                        TYPE(CL_HALF_FLOAT) = "f16",
                                        TYPE(CL_FLOAT) = "f32"};
    size_t order = format.image_channel_order - CL_R,
           type = format.image_channel_data_type - CL_SNORM_INT8;
    if (order < LENGTH(orders) && orders[order] && type < LENGTH(types) && types[type])
        text_add(text, "%s%s/%s", text->length ? " " : "", orders[order], types[type]);
}

static void add_image_formats(struct fact_list *list) {
    if (!opencl_number(list->device, CL_DEVICE_IMAGE_SUPPORT)) return;
    cl_context context = clCreateContext(NULL, 1, &list->device, NULL, NULL, NULL);
    if (!context) return;
    cl_image_format formats[MAX_FORMATS];
    cl_uint count = 0;
    struct text text = {0};
    clGetSupportedImageFormats(context, CL_MEM_READ_WRITE, CL_MEM_OBJECT_IMAGE2D, MAX_FORMATS,
                               formats, &count);
    for (cl_uint i = 0; i < MIN(count, MAX_FORMATS); i++) spell_format(&text, formats[i]);
    add_fact(list, "image_formats", text_string(&text));
    text_deinit(&text);
    clReleaseContext(context);
}

static void add_facts(struct arena *arena, cl_device_id device, Cld__Device *description) {
    struct fact_list list = {arena, device};
    add_fact(&list, "platform_vendor", opencl_platform_text(arena, device, CL_PLATFORM_VENDOR));
    add_fact(&list, "platform_version", opencl_platform_text(arena, device, CL_PLATFORM_VERSION));
    add_fact(&list, "language", opencl_text(arena, device, CL_DEVICE_OPENCL_C_VERSION));
    add_fact(&list, "profile", opencl_text(arena, device, CL_DEVICE_PROFILE));
    add_fact(&list, "pci_address", opencl_pci_address(arena, device));
    add_numbers(&list);
    add_image_formats(&list);
    description->facts = list.facts.items;
    description->n_facts = list.facts.count;
}

static bool is_usable(struct arena *arena, const struct listed_device *device) {
    const char *language = opencl_text(arena, device->id, CL_DEVICE_OPENCL_C_VERSION);
    if (strverscmp(language, "OpenCL C 1.2") >= 0)
        return opencl_number(device->id, CL_DEVICE_AVAILABLE);
    log_warning("%s of %s is left out: it has \"%s\", and cld needs OpenCL C 1.2",
                opencl_text(arena, device->id, CL_DEVICE_NAME),
                opencl_platform_text(arena, device->id, CL_PLATFORM_NAME), language);
    return false;
}

static Cld__Inventory__Entry *new_entry(struct arena *arena, const struct listed_device *device) {
    Cld__Inventory__Entry *entry = ARENA_NEW(arena, Cld__Inventory__Entry, 1);
    cld__inventory__entry__init(entry);
    entry->device = opencl_describe(arena, device->id);
    add_facts(arena, device->id, entry->device);
    entry->identity = device->identity;
    entry->pci_address = opencl_pci_address(arena, device->id);
    entry->shares_host_memory = opencl_shares_host_memory(device->id);
    entry->speed = opencl_multiprocessors(device->id) *
                   MAX(opencl_number(device->id, CL_DEVICE_MAX_CLOCK_FREQUENCY), 1);
    return entry;
}

void device_enumerate(struct arena *arena, Cld__Inventory *inventory) {
    LIST(Cld__Inventory__Entry *) entries = {0};
    device_list devices = opencl_list_devices(arena);
    for (size_t i = 0; i < devices.count; i++)
        if (is_usable(arena, &devices.items[i]))
            LIST_ADD(arena, entries, new_entry(arena, &devices.items[i]));
    cld__inventory__init(inventory);
    inventory->entries = entries.items;
    inventory->n_entries = entries.count;
}
