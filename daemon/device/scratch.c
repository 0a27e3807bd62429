#include "daemon/device/scratch.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "daemon/base/allocate.h"
#include "daemon/device/filesystem.h"

enum { PARENT_COUNT = 5, AMPLE_ROOM = 64 << 20, LONGEST_START_SECONDS = 60 };

struct parent_list {
    struct {
        const char *folder, *prefix;
    } items[PARENT_COUNT];
};

// The folders that a scratch folder may lie in, the best first.
static struct parent_list parent_folders(const char *cache_dir) {
    static const char prefix[] = "cld-scratch-";
    const char *chosen = getenv("TMPDIR");
    return (struct parent_list){{{chosen && *chosen ? chosen : "/tmp", prefix},
                                 {"/tmp", prefix},
                                 {"/var/tmp", prefix},
                                 {"/dev/shm", prefix},
                                 {cache_dir, "worker-"}}};
}

// Opens and locks a folder. -1 if it is another user's, or if another process holds the lock.
static int open_locked(const char *path, int how) {
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || (!fstat(fd, &status) && status.st_uid == geteuid() && !flock(fd, LOCK_EX | how)))
        return fd;
    close(fd);
    return -1;
}

static void count_file(void *count, const char *path, const struct stat *status) {
    (void)path, (void)status;
    ++*(size_t *)count;
}

// Whether a starting worker may have just made the folder. It is empty then, and is not locked
// until that worker has been confined.
static bool is_new(const char *path) {
    struct stat status;
    size_t count = 0;
    folder_walk(path, count_file, &count);
    return count == 1 && !stat(path, &status) &&
           time(NULL) - status.st_mtime < LONGEST_START_SECONDS;
}

static void remove_abandoned(const char *cache_dir) {
    struct parent_list list = parent_folders(cache_dir);
    struct arena arena = {0};
    for (size_t i = 0; i < PARENT_COUNT; i++) {
        const char *prefix = list.items[i].prefix;
        DIR *listing = opendir(list.items[i].folder);
        for (struct dirent *item; listing && (item = readdir(listing));) {
            if (strncmp(item->d_name, prefix, strlen(prefix)) != 0) continue;
            const char *path = arena_format(&arena, "%s/%s", list.items[i].folder, item->d_name);
            int lock = open_locked(path, LOCK_NB);
            if (lock < 0) continue;
            if (!is_new(path)) folder_remove(path);
            close(lock);
        }
        if (listing) closedir(listing);
    }
    arena_deinit(&arena);
}

static bool can_hold_programs(const char *folder) {
    struct statvfs disk;
    return !statvfs(folder, &disk) && !(disk.f_flag & ST_NOEXEC) &&
           (!disk.f_blocks || disk.f_bavail >= AMPLE_ROOM / disk.f_frsize);
}

static bool make_folder(char path[PATH_MAX], const char *cache_dir, struct error *error) {
    struct parent_list list = parent_folders(cache_dir);
    for (size_t i = 0; i < PARENT_COUNT; i++) {
        const char *folder = list.items[i].folder;
        snprintf(path, PATH_MAX, "%s/%sXXXXXX", folder, list.items[i].prefix);
        bool is_last = i + 1 == PARENT_COUNT;
        if ((is_last ? folder_make(folder) : can_hold_programs(folder)) && mkdtemp(path))
            return true;
    }
    return error_set(error, CLD_BUSY, "cannot write to /tmp, nor to the cache folder %s: %m",
                     cache_dir);
}

bool scratch_create(char path[PATH_MAX], const char *cache_dir, struct error *error) {
    remove_abandoned(cache_dir);
    return make_folder(path, cache_dir, error);
}

static bool adopt(struct scratch *scratch, const char *path, struct error *error) {
    int fd = open_locked(path, 0);
    if (fd < 0) return error_set(error, CLD_BUSY, "cannot open the folder %s: %m", path);
    mkdirat(fd, LOADED_FOLDER, 0700);
    scratch->fd = scratch->fd < 0 ? dup(fd) : dup2(fd, scratch->fd);
    close(fd);
    return scratch->fd >= 0 || error_set(error, CLD_BUSY, "no descriptor is left: %m");
}

bool scratch_init(struct scratch *scratch, const char *created, const char *cache_dir,
                  struct error *error) {
    *scratch = (struct scratch){cache_dir, PTHREAD_MUTEX_INITIALIZER, -1};
    if (!adopt(scratch, created, error)) return false;
    snprintf(scratch->path, sizeof scratch->path, "/proc/self/fd/%d", scratch->fd);
    return true;
}

void scratch_remove(struct scratch *scratch) {
    char *path = *scratch->path ? realpath(scratch->path, NULL) : NULL;
    if (path) folder_remove(path);
    free(path);
}

// Private workers are killed, and leave their folders behind.
void scratch_deinit(struct scratch *scratch) {
    if (!*scratch->path) return;
    scratch_remove(scratch);
    close(scratch->fd);
    remove_abandoned(scratch->cache_dir);
}

bool scratch_check(struct scratch *scratch, struct error *error) {
    char path[PATH_MAX];
    struct stat status;
    pthread_mutex_lock(&scratch->lock);
    bool is_there = !fstat(scratch->fd, &status) && status.st_nlink;
    is_there =
        is_there || (make_folder(path, scratch->cache_dir, error) && adopt(scratch, path, error));
    pthread_mutex_unlock(&scratch->lock);
    const char *problem = disk_problem(scratch->path);
    if (!is_there || !problem) return is_there;
    return error_set(error, CLD_BUSY,
                     "no kernel can be built while the disk of the daemon's temporary files is %s",
                     problem);
}

void scratch_clear(const char *path) {
    struct arena arena = {0};
    DIR *listing = opendir(path);
    for (struct dirent *item; listing && (item = readdir(listing));)
        if (*item->d_name != '.' && strcmp(item->d_name, LOADED_FOLDER) != 0 &&
            fnmatch(COMPILER_FOLDER_PREFIX "*", item->d_name, 0) != 0)
            folder_remove(arena_format(&arena, "%s/%s", path, item->d_name));
    if (listing) closedir(listing);
    arena_deinit(&arena);
}
