// The disk cache: a file per entry, named by its key, checksummed, and written by rename.
//
// Any number of processes can share the folder, and anybody may remove it at any time. Whatever
// goes wrong, the worst result is a miss.
#pragma once

#include <stdint.h>

#include "daemon/base/allocate.h"
#include "daemon/base/digest.h"
#include "daemon/base/error.h"

// Subfolders: for entries, and for NVIDIA's driver.
#define ENTRIES_FOLDER "programs"
#define NVIDIA_FOLDER "nvidia"
// Within NVIDIA_FOLDER. See driver_cache.h.
#define NVIDIA_NOTES_FOLDER "seen"

struct cache;

// A `confined` process may write only to the folder that was there when it was confined.
struct cache *cache_open(const char *folder, uint64_t limit, bool confined);
void cache_close(struct cache *cache);

// Makes the folder again if it is gone. Fails, with the cause, if no entry could be saved now.
bool cache_check(struct cache *cache, struct error *error);

// The file for a key, in a folder whose name ends with a slash.
char *cache_path(struct arena *arena, const char *folder, const struct digest *key);

// The entry's bytes, to be freed, or NULL if it is missing or damaged.
void *cache_get(struct cache *cache, const struct digest *key, size_t *size);
// Drops the entries used longest ago, to stay within the limit.
void cache_put(struct cache *cache, const struct digest *key, const void *bytes, size_t size);
// Does the same if the folder has changed, since other processes fill it too.
void cache_maintain(struct cache *cache);
// The errno of the latest cache_put, or 0 if that saved its entry.
int cache_error(const struct cache *cache);
