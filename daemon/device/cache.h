// The disk cache: a file per entry, named by its key, checksummed, and written by rename.
//
// Any number of processes can share the folder. Whatever goes wrong, the worst result is a miss.
#pragma once

#include <stdint.h>

#include "daemon/base/digest.h"
#include "daemon/base/error.h"

struct cache;

struct cache *cache_open(const char *folder, uint64_t limit, struct error *error);
void cache_close(struct cache *cache);

// A folder of this process's own, for a driver's files. Drivers trust what they find there, so it
// never outlives the process: cache_close removes it or, after a crash, the next cache_open.
const char *cache_private_folder(const struct cache *cache);
// Fails if a driver could not write there now.
bool cache_check_room(const struct cache *cache, struct error *error);
void cache_remove_private_folder(struct cache *cache);

// The entry's bytes, to be freed, or NULL if it is missing or damaged.
void *cache_get(struct cache *cache, const struct digest *key, size_t *size);
// Drops the entries used longest ago, to stay within the limit.
void cache_put(struct cache *cache, const struct digest *key, const void *bytes, size_t size);
