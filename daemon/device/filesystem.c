#include "daemon/device/filesystem.h"

#include <errno.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "daemon/base/allocate.h"

enum { OPEN_FOLDERS = 16, LEAST_ROOM = 4 << 20, STAT_BLOCK = 512 };

bool folder_make(const char *path) {
    if (mkdir(path, 0700) == 0 || errno == EEXIST) return true;
    if (errno != ENOENT) return false;
    char *copy = duplicate(path, strlen(path) + 1);
    const char *parent = dirname(copy);
    bool made = strcmp(parent, path) != 0 && folder_make(parent) &&
                (mkdir(path, 0700) == 0 || errno == EEXIST);
    free(copy);
    return made;
}

// nftw passes no context to its callback.
static _Thread_local struct current_walk {
    file_visitor *visit;
    void *context;
} walk;

static int visit_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)place;
    if (kind != FTW_NS) walk.visit(walk.context, path, status);
    return 0;
}

void folder_walk(const char *path, file_visitor *visit, void *context) {
    walk = (struct current_walk){visit, context};
    nftw(path, visit_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

static void remove_one(void *context, const char *path, const struct stat *status) {
    (void)context, (void)status;
    remove(path);
}

void folder_remove(const char *path) { folder_walk(path, remove_one, NULL); }

uint64_t file_bytes(const struct stat *status) {
    return (uint64_t)MAX(status->st_size, status->st_blocks * STAT_BLOCK);
}

const char *disk_problem(const char *path) {
    struct statvfs disk;
    if (statvfs(path, &disk) < 0) return NULL;
    if (disk.f_flag & ST_RDONLY) return "read-only";
    // Some file systems tell no size at all.
    return disk.f_blocks && disk.f_bavail < LEAST_ROOM / disk.f_frsize ? "full" : NULL;
}
