#include "client/lib/devices.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/client.h"

#define NO_DEVICE                                                                                  \
    "the daemon has no OpenCL device: install a driver (for the CPU, pocl-opencl-icd) and "        \
    "restart it"

// What follows "KEY=", or NULL.
static const char *value_of(const char *selector, const char *key) {
    return strncasecmp(selector, key, strlen(key)) == 0 && selector[strlen(key)] == '='
               ? selector + strlen(key) + 1
               : NULL;
}

static bool has_word(const char *words, const char *word) {
    for (size_t length; *(words += strspn(words, " ")); words += length)
        if ((length = strcspn(words, " ")) == strlen(word) && strncasecmp(words, word, length) == 0)
            return true;
    return false;
}

static bool matches(const cld_device *device, const char *selector) {
    static const char *const kinds[] = {[CLD_DEVICE_CPU] = "cpu",
                                        [CLD_DEVICE_GPU] = "gpu",
                                        [CLD_DEVICE_ACCELERATOR] = "accelerator"};
    for (int32_t kind = CLD_DEVICE_CPU; kind <= CLD_DEVICE_ACCELERATOR; kind++)
        if (strcasecmp(selector, kinds[kind]) == 0) return device->kind == kind;
    const char *value;
    if ((value = value_of(selector, "platform"))) return strcasestr(device->platform, value);
    if ((value = value_of(selector, "vendor"))) return strcasestr(device->vendor, value);
    if ((value = value_of(selector, "extension"))) return has_word(device->extensions, value);
    // Longer numbers, such as 4090, are parts of names.
    size_t digits = strspn(selector, "0123456789");
    if (digits && digits <= 2 && !selector[digits])
        return device->index == strtol(selector, NULL, 10);
    return strcasecmp(selector, device->uuid) == 0 || strcasestr(device->name, selector);
}

static const cld_device *first_match(const struct devices *devices, const char *selector) {
    for (size_t i = 0; i < devices->count; i++)
        if (matches(&devices->all[i], selector)) return &devices->all[i];
    return NULL;
}

static void explain_miss(const struct devices *devices, const char *selector, struct error *error) {
    char list[1024] = "";
    for (size_t i = 0, used = 0; i < devices->count && used < sizeof list; i++)
        used += snprintf(list + used, sizeof list - used, "%s%zu (%s)", i ? ", " : "", i,
                         devices->all[i].name);
    if (!devices->count) error_set(error, CLD_UNSUPPORTED, NO_DEVICE);
    else
        error_set(error, CLD_UNSUPPORTED, "no device matches \"%s\"; the daemon has %s", selector,
                  list);
}

const cld_device *devices_select(const struct devices *devices, const char *selector,
                                 struct error *error) {
    const cld_device *device =
        selector && *selector ? first_match(devices, selector) : devices->own;
    if (!device) explain_miss(devices, selector, error);
    return device;
}

uint64_t devices_select_all(const struct devices *devices, const char *selectors,
                            struct error *error) {
    uint64_t chosen = 0;
    for (const char *rest = selectors; rest;
         rest = strchr(rest, ',') ? strchr(rest, ',') + 1 : NULL) {
        rest += strspn(rest, " ");
        int length = (int)strcspn(rest, ",");
        while (length && rest[length - 1] == ' ') length--;
        char selector[256];
        snprintf(selector, sizeof selector, "%.*s", length, rest);
        uint64_t found = 0;
        for (size_t i = 0; length && i < devices->count && i < MAX_DEVICES; i++)
            if (strcasecmp(selector, "all") == 0 || matches(&devices->all[i], selector))
                found |= UINT64_C(1) << i;
        if (!found) explain_miss(devices, selector, error);
        if (!found) return 0;
        chosen |= found;
    }
    return chosen;
}

const cld_device *devices_at(const struct devices *devices, uint32_t index) {
    return index < devices->count ? &devices->all[index] : NULL;
}

const cld_device *devices_recognise(const struct devices *devices, const cld_device *earlier) {
    const cld_device *found = NULL;
    for (size_t i = 0; i < devices->count; i++) {
        const cld_device *device = &devices->all[i];
        bool alike = strcmp(device->uuid, earlier->uuid) == 0 &&
                     strcmp(device->name, earlier->name) == 0 &&
                     strcmp(device->platform, earlier->platform) == 0;
        // Identical devices without a UUID differ by their index alone.
        if (alike && (!found || device->index == earlier->index)) found = device;
    }
    return found;
}

static const cld_fact *keep_facts(cld_client *client, const Cld__Device *device) {
    cld_fact *facts = ARENA_NEW(&client->arena, cld_fact, device->n_facts);
    for (size_t i = 0; facts && i < device->n_facts; i++)
        facts[i] = (cld_fact){client_keep_text(client, device->facts[i]->key),
                              client_keep_text(client, device->facts[i]->value)};
    return facts;
}

static bool keep_devices(cld_client *client, const Cld__Welcome *welcome) {
    error_deinit(&client->arena_error);
    cld_device *all = ARENA_NEW(&client->arena, cld_device, welcome->n_devices);
    for (size_t i = 0; all && i < welcome->n_devices; i++) {
        const Cld__Device *device = welcome->devices[i];
        all[i] = (cld_device){.size = sizeof(cld_device),
                              .index = (int32_t)i,
                              .kind = (int32_t)device->kind,
                              .compute_units = device->compute_units,
                              .memory = device->memory,
                              .max_allocation = device->max_allocation,
                              .name = client_keep_text(client, device->name),
                              .vendor = client_keep_text(client, device->vendor),
                              .platform = client_keep_text(client, device->platform),
                              .version = client_keep_text(client, device->version),
                              .driver = client_keep_text(client, device->driver),
                              .uuid = client_keep_text(client, device->uuid),
                              .extensions = client_keep_text(client, device->extensions),
                              .fact_count = device->n_facts,
                              .facts = keep_facts(client, device)};
    }
    const char *release = client_keep_text(client, welcome->release);
    uint8_t *instance = ARENA_COPY(&client->arena, welcome->instance.data, welcome->instance.len);
    if (client->arena_error.status != CLD_OK) return false;
    client->devices.all = all;
    client->devices.count = welcome->n_devices;
    client->devices.release = release;
    client->devices.instance = (ProtobufCBinaryData){welcome->instance.len, instance};
    return true;
}

static void warn_of_fallback(cld_client *client, const struct error *problem) {
    struct error warning = {0};
    error_set(&warning, problem->status, "%s; using %s instead", error_message(problem),
              client->devices.own->name);
    const char *kept = client_keep_text(client, error_message(&warning));
    client->devices.warning = kept ? kept : "using another device than the preferred one";
    error_deinit(&warning);
}

// A client keeps its device across restarts of the daemon, for as long as the daemon has that
// device.
static bool choose_own(cld_client *client, struct error *error) {
    struct devices *devices = &client->devices;
    const cld_device *earlier = devices->own;
    const cld_device *choice =
        earlier ? devices_recognise(devices, earlier) : first_match(devices, devices->selector);
    if (choice) {
        devices->own = choice;
        return true;
    }
    struct error problem = {0};
    if (earlier) error_set(&problem, CLD_UNSUPPORTED, "the daemon no longer has %s", earlier->name);
    else explain_miss(devices, devices->selector, &problem);

    if (devices->required) {
        error_inherit(error, &problem);
    } else {
        devices->own = devices->count ? &devices->all[0] : NULL;
        if (devices->own) warn_of_fallback(client, &problem);
    }
    error_deinit(&problem);
    return !devices->required;
}

bool devices_update(cld_client *client, const Cld__Welcome *welcome, struct error *error) {
    ProtobufCBinaryData known = client->devices.instance;
    bool same_daemon = known.len && known.len == welcome->instance.len &&
                       memcmp(known.data, welcome->instance.data, known.len) == 0;
    if (!same_daemon && !keep_devices(client, welcome)) return error_no_memory(error);
    bool chosen = choose_own(client, error);
    const cld_device *own = chosen ? client->devices.own : NULL;
    bool listed = own && (size_t)own->index < welcome->n_devices;
    client->devices.busy_wait_ns =
        listed ? INT64_C(1000) * welcome->devices[own->index]->busy_wait_us : 0;
    return chosen;
}

const cld_device *cld_device_at(cld_client *client, int32_t index) {
    if (!client) return NULL;
    client_lock(client);
    bool exists = connection_open(client, NULL) && (size_t)index < client->devices.count;
    const cld_device *device = exists ? &client->devices.all[index] : NULL;
    client_unlock(client);
    return device;
}

const cld_device *cld_device_find(cld_client *client, const char *selector) {
    if (!client) return NULL;
    const cld_device *device = NULL;
    struct error ignored = {0};
    client_lock(client);
    if (connection_open(client, NULL))
        device = devices_select(&client->devices, selector, &ignored);
    client_unlock(client);
    error_deinit(&ignored);
    return device;
}

const char *cld_device_fact(const cld_device *device, const char *key) {
    for (size_t i = 0; device && key && i < device->fact_count; i++)
        if (strcmp(device->facts[i].key, key) == 0) return device->facts[i].value;
    return NULL;
}
