#include "daemon/server/workers/discovery.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/server/io/child_roles.h"
#include "proto/unpack.h"

// The probe's time limit. Many GPUs can take half a minute, and a driver that hangs takes far more.
enum { PROBE_MS = 140 * 1000 };

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int preference(Cld__DeviceKind kind) {
    switch (kind) {
    case CLD__DEVICE_KIND__DEVICE_KIND_GPU: return 3;
    case CLD__DEVICE_KIND__DEVICE_KIND_ACCELERATOR: return 2;
    case CLD__DEVICE_KIND__DEVICE_KIND_CPU: return 1;
    default: return 0;
    }
}

// The order of platforms differs between ICD loaders, so it decides only between equals.
static int best_first(const void *left, const void *right) {
    const Cld__Inventory__Entry *a = *(Cld__Inventory__Entry *const *)left;
    const Cld__Inventory__Entry *b = *(Cld__Inventory__Entry *const *)right;
    int order = COMPARE(preference(b->device->kind), preference(a->device->kind));
    if (!order) order = COMPARE(b->device->compute_units, a->device->compute_units);
    if (!order) order = strcmp(a->device->platform, b->device->platform);
    if (!order) order = strcmp(a->device->name, b->device->name);
    if (!order) order = COMPARE(a->device_index, b->device_index);
    return order ? order : COMPARE(a->platform_index, b->platform_index);
}

static bool matches(const Cld__Device *device, const char *word) {
    static const char *const kinds[] = {[CLD_DEVICE_CPU] = "cpu",
                                        [CLD_DEVICE_GPU] = "gpu",
                                        [CLD_DEVICE_ACCELERATOR] = "accelerator"};
    for (size_t kind = CLD_DEVICE_CPU; kind < LENGTH(kinds); kind++)
        if (strcasecmp(word, kinds[kind]) == 0) return device->kind == kind;
    return strcasestr(device->vendor, word) || strcasestr(device->platform, word) ||
           strcasestr(device->name, word) || strcasecmp(device->uuid, word) == 0;
}

static void exclude_matches(Cld__Inventory *inventory, const char *word) {
    size_t kept = 0;
    for (size_t i = 0; i < inventory->n_entries; i++) {
        if (matches(inventory->entries[i]->device, word)) message_free(inventory->entries[i]);
        else inventory->entries[kept++] = inventory->entries[i];
    }
    log_info("exclude_devices: \"%s\" leaves out %zu", word, inventory->n_entries - kept);
    inventory->n_entries = kept;
}

// Removes the devices that match any of the comma-separated words. False if no device is left.
static bool exclude(Cld__Inventory *inventory, const char *words) {
    struct arena arena = {0};
    while (words && *(words += strspn(words, ", \t"))) {
        int length = (int)strcspn(words, ",");
        while (strchr(" \t", words[length - 1])) length--;
        exclude_matches(inventory, arena_format(&arena, "%.*s", length, words));
        words += length;
    }
    arena_deinit(&arena);
    return inventory->n_entries;
}

// Discovery is over once both the probe and its link have ended, in either order.
static void finish_if_over(struct discovery *discovery) {
    if (discovery->probe || discovery->link) return;
    Cld__Inventory *inventory = discovery->inventory;
    struct error error = {0};
    discovery->inventory = NULL;
    if (!inventory) {
        error_set(&error, CLD_INTERNAL,
                  "the process that lists the OpenCL devices %s; `clinfo` may show which driver in "
                  "/etc/OpenCL/vendors is at fault",
                  discovery->exit);
    } else if (inventory->n_entries == 0) {
        error_set(&error, CLD_UNSUPPORTED,
                  "no OpenCL device found. Install your GPU's OpenCL driver (nvidia-opencl-icd, "
                  "mesa-opencl-icd or intel-opencl-icd), or pocl-opencl-icd to run on the CPU");
    } else if (!exclude(inventory, discovery->excluded)) {
        error_set(&error, CLD_INVALID, "exclude_devices leaves out every device");
    } else {
        qsort(inventory->entries, inventory->n_entries, sizeof(void *), best_first);
    }
    if (discovery->handler && error.status == CLD_OK) {
        discovery->handler(discovery->owner, inventory, NULL);
        return;
    }
    message_free(inventory);
    if (discovery->handler) discovery->handler(discovery->owner, NULL, &error);
}

static void on_ended(void *owner, const char *problem) {
    (void)problem;
    struct discovery *discovery = owner;
    endpoint_free(discovery->link);
    discovery->link = NULL;
    finish_if_over(discovery);
}

static void on_frame(void *owner, struct frame *frame) {
    struct discovery *discovery = owner;
    discovery->inventory = message_unpack(&cld__inventory__descriptor, frame->bytes, frame->size);
    on_ended(discovery, NULL);
}

static void on_probe_exit(void *owner, const char *how) {
    struct discovery *discovery = owner;
    discovery->probe = NULL;
    snprintf(discovery->exit, sizeof discovery->exit, "%s", how);
    finish_if_over(discovery);
}

bool discovery_start(struct discovery *discovery, uv_loop_t *loop, const char *excluded,
                     discovery_handler *handler, void *owner, struct error *error) {
    static const struct endpoint_handlers handlers = {.frame = on_frame, .ended = on_ended};
    struct error failure = {0};
    *discovery = (struct discovery){.excluded = excluded, .handler = handler, .owner = owner};
    discovery->link = endpoint_new(loop, &handlers, discovery);
    struct arena arena = {0};
    discovery->probe = child_start(loop, probe_command(&arena), discovery->link, on_probe_exit,
                                   discovery, &failure);
    arena_deinit(&arena);
    child_set_deadline(discovery->probe, PROBE_MS);
    return discovery->probe ||
           error_set(error, failure.status, "the process that lists the OpenCL devices %s",
                     failure.message);
}

void discovery_cancel(struct discovery *discovery) {
    discovery->handler = NULL;
    child_set_deadline(discovery->probe, 0);
    if (discovery->link) on_ended(discovery, NULL);
}
