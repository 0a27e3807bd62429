// Keeps the disk cache within its size, counting all that workers and drivers put in its folder.
#pragma once

#include <stdint.h>

// Removes files until the rest take at most `limit` bytes, and returns what they take.
uint64_t evict_files(const char *cache_dir, uint64_t limit);
// A number that changes whenever a file is added. It costs far less than evict_files.
uint64_t eviction_stamp(const char *cache_dir);
