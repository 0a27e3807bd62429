// cldctl devices: lists the daemon's devices.
#include "client/cldctl/commands.h"
#include "client/cldctl/print.h"

static const char *kind_name(const cld_device *device) {
    switch (device->kind) {
    case CLD_DEVICE_CPU: return "cpu";
    case CLD_DEVICE_GPU: return "gpu";
    case CLD_DEVICE_ACCELERATOR: return "accelerator";
    default: return "other";
    }
}

static void add_device(cJSON *object, const cld_device *device, bool is_default) {
    ADD_NUMBER(object, device, index);
    ADD_STRING(object, device, name);
    cJSON_AddStringToObject(object, "kind", kind_name(device));
    cJSON_AddBoolToObject(object, "default", is_default);
    ADD_STRING(object, device, vendor);
    ADD_STRING(object, device, platform);
    ADD_STRING(object, device, version);
    ADD_STRING(object, device, driver);
    ADD_STRING(object, device, uuid);
    ADD_NUMBER(object, device, compute_units);
    ADD_NUMBER(object, device, memory);
    ADD_NUMBER(object, device, max_allocation);
    ADD_STRING(object, device, extensions);
    cJSON *facts = or_die(cJSON_AddObjectToObject(object, "facts"));
    for (size_t i = 0; i < device->fact_count; i++)
        cJSON_AddStringToObject(facts, device->facts[i].key, device->facts[i].value);
}

static void print_device(const cld_device *device, bool is_default) {
    print_text("%d: %s%s", device->index, device->name, is_default ? " (default)" : "");
    char size[SHORT_TEXT];
    printf("\n   %s, %u compute units, %s\n   ", kind_name(device), device->compute_units,
           spell_size(size, device->memory));
    print_text("%s, driver %s, %s", device->platform, device->driver, device->version);
    putchar('\n');
    if (!*device->uuid) return;
    print_text("   UUID %s", device->uuid);
    putchar('\n');
}

static void print_fact(const char *key, const char *value) {
    print_text("   %-24s %s", key, value);
    putchar('\n');
}

static void print_facts(const cld_device *device) {
    char size[SHORT_TEXT];
    print_fact("vendor", device->vendor);
    print_fact("max_allocation", spell_size(size, device->max_allocation));
    for (size_t i = 0; i < device->fact_count; i++)
        print_fact(device->facts[i].key, device->facts[i].value);
    print_fact("extensions", device->extensions);
}

bool command_devices(cld_client *client, const struct options *options) {
    const cld_device *own = cld_device_find(client, NULL), *device;
    cJSON *list = options->json ? or_die(cJSON_CreateArray()) : NULL;
    for (int32_t i = 0; (device = cld_device_at(client, i)); i++) {
        if (list) add_device(json_append_object(list), device, device == own);
        else print_device(device, device == own);
        if (!list && options->all) print_facts(device);
    }
    if (list) print_json(list);
    return own || complain("the daemon has no OpenCL device: install a driver (for the CPU, "
                           "pocl-opencl-icd) and restart it");
}
