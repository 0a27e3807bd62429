#include "daemon/device/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/base/memory.h"

#define PRIVATE_PREFIX "worker-"
enum { LARGEST_ENTRY = 256 << 20, LEAST_ROOM = 4 << 20 };

struct cache {
    struct arena arena;
    const char *entries;
    char *private_folder;
    int private_lock;
    uint64_t limit;
    atomic_bool complained;
};

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    remove(path);
    return 0;
}

static void remove_tree(const char *path) { nftw(path, remove_one, 16, FTW_DEPTH | FTW_PHYS); }

// -1 if another process holds the lock.
static int open_locked(const char *path, int how) {
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_EX | how) == 0) return fd;
    close(fd);
    return -1;
}

static void remove_abandoned_folders(struct cache *cache, const char *folder) {
    DIR *listing = opendir(folder);
    for (struct dirent *item; listing && (item = readdir(listing));) {
        if (strncmp(item->d_name, PRIVATE_PREFIX, strlen(PRIVATE_PREFIX)) != 0) continue;
        const char *path = arena_format(&cache->arena, "%s/%s", folder, item->d_name);
        int lock = open_locked(path, LOCK_NB);
        if (lock < 0) continue;
        remove_tree(path);
        close(lock);
    }
    if (listing) closedir(listing);
}

struct cache *cache_open(const char *folder, uint64_t limit, struct error *error) {
    struct cache *cache = allocate(1, sizeof *cache);
    cache->limit = limit;
    cache->entries = arena_format(&cache->arena, "%s/programs", folder);
    cache->private_folder = arena_format(&cache->arena, "%s/" PRIVATE_PREFIX "XXXXXX", folder);
    mkdir(cache->entries, 0700);

    // Held so that nobody takes the new folder for abandoned before it is locked.
    int turn = open_locked(folder, 0);
    remove_abandoned_folders(cache, folder);
    cache->private_lock =
        mkdtemp(cache->private_folder) ? open_locked(cache->private_folder, 0) : -1;
    if (cache->private_lock < 0)
        error_set(error, CLD_DENIED, "cannot write to the cache folder %s: %s", folder,
                  strerror(errno));
    if (turn >= 0) close(turn);
    if (cache->private_lock >= 0) return cache;
    cache_close(cache);
    return NULL;
}

const char *cache_private_folder(const struct cache *cache) { return cache->private_folder; }

bool cache_check_room(const struct cache *cache, struct error *error) {
    struct statvfs disk;
    if (statvfs(cache->private_folder, &disk) < 0)
        return error_set(error, CLD_INTERNAL, "the daemon's cache folder is gone: %m");
    bool read_only = disk.f_flag & ST_RDONLY;
    // Some file systems tell no size at all.
    bool full = disk.f_blocks && disk.f_bavail < LEAST_ROOM / disk.f_frsize;
    return !(read_only || full) ||
           error_set(error, CLD_BUSY,
                     "no kernel can be built while the disk of the daemon's cache folder is %s",
                     read_only ? "read-only" : "full");
}

void cache_remove_private_folder(struct cache *cache) { remove_tree(cache->private_folder); }

void cache_close(struct cache *cache) {
    if (!cache) return;
    if (cache->private_lock >= 0) {
        cache_remove_private_folder(cache);
        close(cache->private_lock);
    }
    arena_deinit(&cache->arena);
    free(cache);
}

static char *path_of(struct arena *arena, const struct cache *cache, const struct digest *key) {
    char name[2 * sizeof key->bytes + 1];
    for (size_t i = 0; i < sizeof key->bytes; i++) snprintf(name + 2 * i, 3, "%02x", key->bytes[i]);
    return arena_format(arena, "%s/%s", cache->entries, name);
}

// It covers the key too, so a file under another's name is damaged.
static struct digest checksum(const struct digest *key, const void *bytes, size_t size) {
    struct digest sum = *key;
    digest_add(&sum, bytes, size);
    return sum;
}

// An entry is its bytes, and then their checksum.
static char *read_entry(FILE *file, const struct digest *key, size_t *size) {
    struct stat status;
    struct digest found;
    if (fstat(fileno(file), &status) || status.st_size < (off_t)sizeof found ||
        status.st_size > LARGEST_ENTRY)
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

void *cache_get(struct cache *cache, const struct digest *key, size_t *size) {
    struct arena arena = {0};
    const char *path = path_of(&arena, cache, key);
    FILE *file = fopen(path, "rbe");
    char *bytes = file ? read_entry(file, key, size) : NULL;
    if (bytes) futimens(fileno(file), NULL);
    else if (file) log_warning("the cache entry %s is damaged, and will be rebuilt", path);
    if (file) fclose(file);
    arena_deinit(&arena);
    return bytes;
}

struct listed {
    const char *name;
    struct stat status;
};

static int newest_first(const void *a, const void *b) {
    struct timespec first = ((const struct listed *)a)->status.st_mtim;
    struct timespec second = ((const struct listed *)b)->status.st_mtim;
    if (first.tv_sec != second.tv_sec) return first.tv_sec > second.tv_sec ? -1 : 1;
    return (first.tv_nsec < second.tv_nsec) - (first.tv_nsec > second.tv_nsec);
}

static void trim(struct arena *arena, const struct cache *cache) {
    DIR *listing = opendir(cache->entries);
    if (!listing) return;
    LIST(struct listed) files = {0};
    for (struct dirent *item; (item = readdir(listing));) {
        struct listed file = {arena_format(arena, "%s", item->d_name)};
        if (!fstatat(dirfd(listing), file.name, &file.status, 0) && S_ISREG(file.status.st_mode))
            LIST_ADD(arena, files, file);
    }
    if (files.count) qsort(files.items, files.count, sizeof *files.items, newest_first);
    uint64_t total = 0;
    for (size_t i = 0; i < files.count; i++) {
        total += (uint64_t)files.items[i].status.st_size;
        if (total > cache->limit) unlinkat(dirfd(listing), files.items[i].name, 0);
    }
    closedir(listing);
}

static bool write_entry(char *draft, const struct digest *key, const void *bytes, size_t size) {
    int fd = mkostemp(draft, O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "wb");
    if (!file) return false;
    struct digest sum = checksum(key, bytes, size);
    bool written = fwrite(bytes, 1, size, file) == size && fwrite(&sum, sizeof sum, 1, file) == 1;
    return fclose(file) == 0 && written;
}

void cache_put(struct cache *cache, const struct digest *key, const void *bytes, size_t size) {
    struct arena arena = {0};
    char *draft = arena_format(&arena, "%s/entry-XXXXXX", cache->private_folder);
    if (!write_entry(draft, key, bytes, size) || rename(draft, path_of(&arena, cache, key))) {
        if (!atomic_exchange(&cache->complained, true))
            log_warning("cannot save to %s: %s", cache->entries, strerror(errno));
        unlink(draft);
    }
    trim(&arena, cache);
    arena_deinit(&arena);
}
