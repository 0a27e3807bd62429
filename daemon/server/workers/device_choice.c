#include "daemon/server/workers/device_choice.h"

#include <stdlib.h>
#include <string.h>

#include "cld.h"
#include "daemon/base/allocate.h"
#include "daemon/base/log.h"
#include "proto/unpack.h"

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int preference(Cld__DeviceKind kind) {
    switch (kind) {
    case CLD__DEVICE_KIND__DEVICE_KIND_GPU: return 3;
    case CLD__DEVICE_KIND__DEVICE_KIND_ACCELERATOR: return 2;
    case CLD__DEVICE_KIND__DEVICE_KIND_CPU: return 1;
    default: return 0;
    }
}

// The order of platforms differs between ICD loaders, so it plays no part.
static int best_first(const void *left, const void *right) {
    const Cld__Inventory__Entry *a = *(Cld__Inventory__Entry *const *)left;
    const Cld__Inventory__Entry *b = *(Cld__Inventory__Entry *const *)right;
    int order = COMPARE(preference(b->device->kind), preference(a->device->kind));
    if (!order) order = COMPARE(a->shares_host_memory, b->shares_host_memory);
    if (!order) order = COMPARE(b->speed, a->speed);
    if (!order) order = strcmp(a->device->platform, b->device->platform);
    if (!order) order = strcmp(a->device->name, b->device->name);
    if (!order) order = strcmp(a->pci_address, b->pci_address);
    return order ? order : strverscmp(a->identity, b->identity);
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

// Removes the devices that match any of the comma-separated words.
static void exclude(Cld__Inventory *inventory, const char *words) {
    struct arena arena = {0};
    while (words && *(words += strspn(words, ", \t"))) {
        int length = (int)strcspn(words, ",");
        while (strchr(" \t", words[length - 1])) length--;
        exclude_matches(inventory, arena_format(&arena, "%.*s", length, words));
        words += length;
    }
    arena_deinit(&arena);
}

// A vendor's own driver is preferred to Mesa's.
static int driver_order(const Cld__Device *a, const Cld__Device *b) {
    int order = COMPARE(!strcmp(a->platform, "rusticl"), !strcmp(b->platform, "rusticl"));
    return order ? order : strcmp(a->platform, b->platform);
}

// The same device under a driver that is preferred, or NULL. Devices of one driver can share an
// address, as the partitions of a GPU do.
static const Cld__Device *under_better_driver(const Cld__Inventory *inventory,
                                              const Cld__Inventory__Entry *entry) {
    for (size_t i = 0; i < inventory->n_entries; i++) {
        const Cld__Inventory__Entry *other = inventory->entries[i];
        bool same = *entry->pci_address && !strcmp(entry->pci_address, other->pci_address);
        if (same && driver_order(other->device, entry->device) < 0) return other->device;
    }
    return NULL;
}

// Two workers on one device would each count its memory and its time as their own.
static void remove_duplicates(Cld__Inventory *inventory) {
    for (size_t i = inventory->n_entries; i--;) {
        Cld__Inventory__Entry *entry = inventory->entries[i];
        const Cld__Device *better = under_better_driver(inventory, entry);
        if (!better) continue;
        log_info("%s of %s is left out: %s serves the same device", entry->device->name,
                 entry->device->platform, better->platform);
        inventory->entries[i] = inventory->entries[--inventory->n_entries];
        message_free(entry);
    }
}

bool choose_devices(Cld__Inventory *inventory, const char *excluded) {
    exclude(inventory, excluded);
    remove_duplicates(inventory);
    qsort(inventory->entries, inventory->n_entries, sizeof(void *), best_first);
    return inventory->n_entries;
}
