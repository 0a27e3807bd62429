#include "daemon/device/disk_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/allocate.h"
#include "daemon/base/log.h"
#include "daemon/device/cache_layout.h"
#include "daemon/device/eviction.h"
#include "daemon/device/filesystem.h"

enum { LARGEST_ENTRY = 256 << 20, LARGEST_BLOCK = 64 << 10 };

struct disk_cache {
    struct arena arena;
    const char *folder, *entries;
    uint64_t limit;
    bool confined;
    _Atomic uint64_t bytes; // At least the folder's size, but for other processes' additions.
    uint64_t stamp;
    atomic_int error;
};

struct disk_cache *disk_cache_open(const char *folder, uint64_t limit, bool confined) {
    struct disk_cache *cache = allocate(1, sizeof *cache);
    // Until the folder has been measured, it counts as full.
    *cache = (struct disk_cache){.folder = folder, .limit = limit, confined, .bytes = limit};
    // With the slash, a plain file of that name does not pass for the folder.
    cache->entries = arena_format(&cache->arena, "%s/" ENTRIES_FOLDER "/", folder);
    folder_make(cache->entries);
    return cache;
}

void disk_cache_close(struct disk_cache *cache) {
    if (!cache) return;
    arena_deinit(&cache->arena);
    free(cache);
}

bool disk_cache_check(struct disk_cache *cache, struct error *error) {
    bool writable = folder_make(cache->entries) && !access(cache->entries, W_OK | X_OK);
    int cause = errno;
    const char *problem = disk_problem(cache->entries);
    if (problem)
        return error_set(error, CLD_BUSY,
                         "no kernel can be built while the disk of the daemon's cache folder is %s",
                         problem);
    // A folder that is being removed just now is made by the next build. A confined process never
    // gets its folder back, and builds without a cache.
    if (writable || cause == ENOENT || cache->confined) return true;
    return error_set(error, CLD_BUSY,
                     "no kernel can be built while the daemon cannot make or write its cache "
                     "folder %s: %s",
                     cache->folder, strerror(cause));
}

char *disk_cache_path(struct arena *arena, const char *folder, const struct digest *key) {
    char name[2 * sizeof key->bytes + 1];
    for (size_t i = 0; i < sizeof key->bytes; i++) snprintf(name + 2 * i, 3, "%02x", key->bytes[i]);
    return arena_format(arena, "%s%s", folder, name);
}

// The checksum covers the key too, so a file under another entry's name counts as damaged.
static struct digest checksum(const struct digest *key, const void *bytes, size_t size) {
    struct digest sum = *key;
    digest_add(&sum, bytes, size);
    return sum;
}

// An entry's file is its bytes, and then their checksum. The worker runs entries as code, so it
// takes none that another user owns: that user may have made the folder again after it was removed.
static char *read_entry(FILE *file, const struct digest *key, size_t *size) {
    struct stat status;
    struct digest found;
    if (fstat(fileno(file), &status) || status.st_size < (off_t)sizeof found ||
        status.st_size > LARGEST_ENTRY || (status.st_uid != geteuid() && status.st_uid != 0))
        return NULL;
    *size = (size_t)status.st_size - sizeof found;
    char *bytes = allocate(*size, 1);
    if (fread(bytes, 1, *size, file) == *size && fread(&found, sizeof found, 1, file) == 1) {
        struct digest expected = checksum(key, bytes, *size);
        if (digest_equal(&found, &expected)) return bytes;
    }
    free(bytes);
    return NULL;
}

void *disk_cache_get(struct disk_cache *cache, const struct digest *key, size_t *size) {
    struct arena arena = {0};
    const char *path = disk_cache_path(&arena, cache->entries, key);
    FILE *file = fopen(path, "rbe");
    char *bytes = file ? read_entry(file, key, size) : NULL;
    if (bytes) futimens(fileno(file), NULL);
    else if (file) log_warning("the cache entry %s is damaged, and will be rebuilt", path);
    if (file) fclose(file);
    arena_deinit(&arena);
    return bytes;
}

static bool write_entry(char *draft, const struct digest *key, const void *bytes, size_t size) {
    int fd = mkostemp(draft, O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "wb");
    if (!file) return false;
    struct digest sum = checksum(key, bytes, size);
    bool written = fwrite(bytes, 1, size, file) == size && fwrite(&sum, sizeof sum, 1, file) == 1;
    return fclose(file) == 0 && written;
}

void disk_cache_put(struct disk_cache *cache, const struct digest *key, const void *bytes,
                    size_t size) {
    struct arena arena = {0};
    char *draft = arena_format(&arena, "%sdraft-XXXXXX", cache->entries);
    bool saved = folder_make(cache->entries) && write_entry(draft, key, bytes, size) &&
                 !rename(draft, disk_cache_path(&arena, cache->entries, key));
    int cause = saved ? 0 : errno;
    if (!saved) unlink(draft);
    if (atomic_exchange(&cache->error, cause) != cause && cause)
        log_warning("cannot save to %s: %s", cache->entries, strerror(cause));
    arena_deinit(&arena);
    cache->bytes += size + LARGEST_BLOCK;
    if (cache->bytes > cache->limit) cache->bytes = evict_files(cache->folder, cache->limit);
}

int disk_cache_error(const struct disk_cache *cache) { return cache->error; }

void disk_cache_maintain(struct disk_cache *cache) {
    uint64_t stamp = eviction_stamp(cache->folder);
    if (stamp != cache->stamp) cache->bytes = evict_files(cache->folder, cache->limit);
    cache->stamp = stamp;
}
