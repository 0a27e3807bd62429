// The disk cache: a file per entry, named by its key, checksummed, and written by rename.
//
// Any number of processes can share the folder, and anybody may remove it at any time. Whatever
// goes wrong, the worst result is a miss.
#pragma once

#include <stdint.h>

#include "daemon/base/allocate.h"
#include "daemon/base/digest.h"
#include "daemon/base/error.h"

struct disk_cache;

// `limit` is in bytes. A `confined` process can write only to the folder that was there when it was
// confined.
struct disk_cache *disk_cache_open(const char *folder, uint64_t limit, bool confined);
void disk_cache_close(struct disk_cache *cache);

// Makes the folder again if it is gone. Fails, with the cause, if no entry could be saved now.
bool disk_cache_check(struct disk_cache *cache, struct error *error);

// The file for a key, in a folder whose name ends with a slash.
char *disk_cache_path(struct arena *arena, const char *folder, const struct digest *key);

// The entry's bytes, to be freed, or NULL if it is missing or damaged.
void *disk_cache_get(struct disk_cache *cache, const struct digest *key, size_t *size);
// Saves an entry. It evicts the least recently used files, to stay within the limit.
void disk_cache_put(struct disk_cache *cache, const struct digest *key, const void *bytes,
                    size_t size);
// Evicts too, if the folder has changed, since other processes also fill it.
void disk_cache_maintain(struct disk_cache *cache);
// The errno of the latest disk_cache_put, or 0 if it saved its entry.
int disk_cache_error(const struct disk_cache *cache);
