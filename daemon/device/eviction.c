// The cache has a subfolder for the shared workers' entries, for NVIDIA's driver, and for each
// account's private workers. The largest subfolder loses its oldest file first, so that no account
// empties another's.
#include "daemon/device/eviction.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/allocate.h"
#include "daemon/base/clock.h"
#include "daemon/device/cache_layout.h"
#include "daemon/device/filesystem.h"

struct cached_file {
    const char *path;
    uint64_t bytes, used_ns;
};

struct cache_subfolder {
    struct arena *arena;
    const char *path;
    bool is_evictable;
    uint64_t bytes;
    LIST(struct cached_file) files; // The newest first.
};

typedef LIST(struct cache_subfolder) subfolder_list;

static uint64_t modified_ns(const struct stat *status) {
    return (uint64_t)status->st_mtim.tv_sec * SECOND_NS + (uint64_t)status->st_mtim.tv_nsec;
}

// The user may have chosen a folder that holds files of their own, so only cld's names count.
static subfolder_list list_subfolders(struct arena *arena, const char *cache_dir) {
    static const char evictable[] =
        "@(" ENTRIES_FOLDER "|" NVIDIA_FOLDER "|[cg]pu-@(user|tenant)-*)";
    subfolder_list list = {0};
    DIR *listing = opendir(cache_dir);
    for (struct dirent *item; listing && (item = readdir(listing));) {
        bool is_evictable = fnmatch(evictable, item->d_name, FNM_EXTMATCH) == 0;
        if (is_evictable || fnmatch("worker-*", item->d_name, 0) == 0)
            LIST_ADD(arena, list,
                     {arena, arena_format(arena, "%s/%s", cache_dir, item->d_name), is_evictable});
    }
    if (listing) closedir(listing);
    return list;
}

static void note_file(void *context, const char *path, const struct stat *status) {
    struct cache_subfolder *subfolder = context;
    subfolder->bytes += file_bytes(status);
    if (S_ISREG(status->st_mode) && subfolder->is_evictable)
        LIST_ADD(
            subfolder->arena, subfolder->files,
            {arena_format(subfolder->arena, "%s", path), file_bytes(status), modified_ns(status)});
}

static int newest_first(const void *a, const void *b) {
    uint64_t first = ((const struct cached_file *)a)->used_ns,
             second = ((const struct cached_file *)b)->used_ns;
    return (first < second) - (first > second);
}

// NULL if no file is left.
static struct cache_subfolder *largest(const subfolder_list *list) {
    struct cache_subfolder *found = NULL;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].files.count && (!found || list->items[i].bytes > found->bytes))
            found = &list->items[i];
    return found;
}

uint64_t evict_files(const char *cache_dir, uint64_t limit) {
    struct arena arena = {0};
    struct stat top;
    subfolder_list list = list_subfolders(&arena, cache_dir);
    uint64_t total = stat(cache_dir, &top) ? 0 : file_bytes(&top);
    for (size_t i = 0; i < list.count; i++) {
        struct cache_subfolder *subfolder = &list.items[i];
        folder_walk(subfolder->path, note_file, subfolder);
        total += subfolder->bytes;
        if (subfolder->files.count)
            qsort(subfolder->files.items, subfolder->files.count, sizeof(struct cached_file),
                  newest_first);
    }
    for (struct cache_subfolder *subfolder; total > limit && (subfolder = largest(&list));) {
        const struct cached_file *oldest = &subfolder->files.items[--subfolder->files.count];
        if (strcmp(basename(subfolder->path), NVIDIA_FOLDER) == 0)
            folder_remove(arena_format(&arena, "%s/" NVIDIA_NOTES_FOLDER, subfolder->path));
        unlink(oldest->path);
        subfolder->bytes -= oldest->bytes;
        total -= oldest->bytes;
    }
    arena_deinit(&arena);
    return total;
}

// Sums the times of folders and index files. NVIDIA's driver rewrites its index whenever it adds a
// file.
uint64_t eviction_stamp(const char *cache_dir) {
    static const char *const indicators[] = {".", "index", ENTRIES_FOLDER, NVIDIA_FOLDER "/index"};
    struct arena arena = {0};
    subfolder_list list = list_subfolders(&arena, cache_dir);
    uint64_t stamp = 0;
    for (size_t i = 0; i < list.count; i++)
        for (size_t n = 0; n < LENGTH(indicators); n++) {
            struct stat status;
            if (!stat(arena_format(&arena, "%s/%s", list.items[i].path, indicators[n]), &status))
                stamp += modified_ns(&status);
        }
    arena_deinit(&arena);
    return stamp;
}
