#include "daemon/base/meminfo.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/allocate.h"

enum { LONGEST_FILE = 8 << 10, KIB = 1024 };

// A file's text, with a line feed in front so that every line follows one. A file that cannot be
// read is empty.
static char *read_lines(struct arena *arena, const char *folder, const char *name) {
    char text[LONGEST_FILE] = "\n";
    int fd = open(arena_format(arena, "%s/%s", folder, name), O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, text + 1, sizeof text - 2);
    if (fd >= 0) close(fd);
    return arena_duplicate(arena, text, (size_t)MAX(size, 0) + 2);
}

// The number after `key`, which starts with a line feed. `otherwise` if there is none, as when a
// limit is "max".
static uint64_t number_at(const char *lines, const char *key, uint64_t otherwise) {
    const char *start = strstr(lines, key);
    char *end;
    uint64_t number = start ? strtoull(start += strlen(key), &end, 10) : 0;
    return start && end != start ? number : otherwise;
}

// Where cgroup v2 (unified) and v1 (legacy) keep their figures.
static const struct cgroup_hierarchy {
    const char *mount, *limits[2], *usage, *reclaimable[3];
} unified = {"/sys/fs/cgroup",
             {"memory.max", "memory.high"},
             "memory.current",
             {"\nactive_file ", "\ninactive_file ", "\nslab_reclaimable "}},
  legacy = {"/sys/fs/cgroup/memory",
            {"memory.limit_in_bytes"},
            "memory.usage_in_bytes",
            {"\ntotal_active_file ", "\ntotal_inactive_file "}};

struct memory_survey {
    struct arena arena;
    uint64_t machine;
    struct supply supply;
};

static void apply_group(struct memory_survey *survey, const struct cgroup_hierarchy *kind,
                        const char *folder, uint64_t limit) {
    struct arena *arena = &survey->arena;
    for (size_t i = 0; i < LENGTH(kind->limits) && kind->limits[i]; i++) {
        uint64_t own = number_at(read_lines(arena, folder, kind->limits[i]), "\n", UINT64_MAX);
        limit = MIN(limit, own);
    }
    if (limit >= survey->machine) return;
    uint64_t used = number_at(read_lines(arena, folder, kind->usage), "\n", 0);
    const char *statistics = read_lines(arena, folder, "memory.stat");
    for (size_t i = 0; i < LENGTH(kind->reclaimable) && kind->reclaimable[i]; i++) {
        uint64_t reclaimable = number_at(statistics, kind->reclaimable[i], 0);
        used -= MIN(used, reclaimable);
    }
    survey->supply.capacity = MIN(survey->supply.capacity, limit);
    survey->supply.free = MIN(survey->supply.free, limit - MIN(used, limit));
}

// Applies the limits of the group at `path` and of all above it. A container may have only a part
// of the tree mounted, and `path` then starts above that part.
static void apply_groups(struct memory_survey *survey, const struct cgroup_hierarchy *kind,
                         const char *root, const char *path) {
    struct arena *arena = &survey->arena;
    const char *mount = arena_format(arena, "%s%s", root, kind->mount);
    if (strcmp(path, "/") == 0) path = "";
    while (*path && access(arena_format(arena, "%s%s", mount, path), F_OK))
        path = strchrnul(path + 1, '/');
    char *folder = arena_format(arena, "%s%s", mount, path);
    // Only cgroup v1 tells of the limits of groups above the mounted part.
    const char *statistics = kind == &legacy ? read_lines(arena, folder, "memory.stat") : "";
    apply_group(survey, kind, folder,
                number_at(statistics, "\nhierarchical_memory_limit ", UINT64_MAX));
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        apply_group(survey, kind, folder, UINT64_MAX);
    }
}

uint64_t meminfo_machine(void) { return (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

struct supply meminfo_physical(const char *root) {
    struct memory_survey survey = {0};
    const char *meminfo = read_lines(&survey.arena, root, "proc/meminfo");
    survey.machine = KIB * number_at(meminfo, "\nMemTotal:", meminfo_machine() / KIB);
    uint64_t free = KIB * (number_at(meminfo, "\nMemAvailable:", survey.machine / KIB) +
                           number_at(meminfo, "\nSwapFree:", 0) / 2);
    survey.supply = (struct supply){survey.machine, MIN(free, survey.machine)};
    // Each line is NUMBER:CONTROLLERS:PATH, with no controllers in cgroup v2.
    for (char *rest = read_lines(&survey.arena, root, "proc/self/cgroup"); rest;) {
        char *path = strsep(&rest, "\n");
        strsep(&path, ":");
        const char *controllers = strsep(&path, ":");
        if (path && (!*controllers || strstr(controllers, "memory")))
            apply_groups(&survey, *controllers ? &legacy : &unified, root, path);
    }
    arena_deinit(&survey.arena);
    return survey.supply;
}

uint64_t meminfo_stack(void) {
    pthread_attr_t attributes;
    size_t size = 0;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &size);
    pthread_attr_destroy(&attributes);
    return size;
}

struct process_memory meminfo_process(void) {
    struct arena arena = {0};
    const char *status = read_lines(&arena, "/proc/self", "status");
    struct process_memory memory = {
        KIB * number_at(status, "\nVmSize:", 0), KIB * number_at(status, "\nVmData:", 0),
        KIB * (number_at(status, "\nRssAnon:", 0) + number_at(status, "\nVmSwap:", 0)),
        (number_at(status, "\nThreads:", 1) - 1) * meminfo_stack()};
    arena_deinit(&arena);
    return memory;
}
