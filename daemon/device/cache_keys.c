#include "daemon/device/cache_keys.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/device/device_internal.h"

// Part of every key. Change it when an entry comes to mean something else.
#define CACHE_FORMAT "1"

static struct digest key_of(const struct device *device, const char *kind, const char *options,
                            const char *text) {
    const Cld__Device *description = device->info.description;
    const char *parts[] = {CACHE_FORMAT,
                           kind,
                           description->platform,
                           description->name,
                           description->version,
                           description->driver,
                           options,
                           text};
    struct digest key = {0};
    for (size_t i = 0; i < LENGTH(parts); i++) digest_add(&key, parts[i], strlen(parts[i]));
    return key;
}

struct digest cache_key(const struct device *device, const char *kind, const char *text) {
    return key_of(device, kind, device->build_options, text);
}

struct digest program_key(const struct device *device, const char *source, const char *options) {
    return key_of(device, "program", options, source);
}

// A whole source is ten times as long as its abridged text. Expanding and hashing it for each new
// plan would be a large part of that plan's cost.
struct digest source_key(struct device *device, const struct kernel_sources *sources,
                         size_t index) {
    struct source_keys *keys = &device->source_keys;
    const char *text = sources->texts[index];
    struct digest abridged = digest_of(text, strlen(text));
    size_t place = (abridged.bytes[0] << 8 | abridged.bytes[1]) % LENGTH(keys->entries);
    pthread_mutex_lock(&keys->lock);
    bool is_known = digest_equal(&keys->entries[place].abridged, &abridged);
    struct digest key = keys->entries[place].key;
    pthread_mutex_unlock(&keys->lock);
    if (is_known) return key;

    struct text whole = {0};
    sources->expand(&whole, text);
    key = program_key(device, text_string(&whole), device->build_options);
    text_deinit(&whole);
    pthread_mutex_lock(&keys->lock);
    keys->entries[place].abridged = abridged;
    keys->entries[place].key = key;
    pthread_mutex_unlock(&keys->lock);
    return key;
}

bool device_cache_get(struct device *device, const char *key, void *value, size_t size) {
    struct digest digest = cache_key(device, "fact", key);
    size_t found;
    void *bytes = disk_cache_get(device->cache, &digest, &found);
    bool is_hit = bytes && found == size;
    if (is_hit) memcpy(value, bytes, size);
    free(bytes);
    return is_hit;
}

void device_cache_put(struct device *device, const char *key, const void *value, size_t size) {
    struct digest digest = cache_key(device, "fact", key);
    disk_cache_put(device->cache, &digest, value, size);
}
