#include "daemon/device/programs.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "daemon/device/pocl.h"

// Each of PoCL's programs takes five of the process's 65,000 mappings, and loads in 2 ms.
enum { MOST_UNUSED = 512, MOST_UNUSED_IN_POCL = 32, MOST_IN_POCL = 3000 };

struct entry {
    struct digest key;
    bool has_key;
    struct loaded_program program; // It has no handle while it is claimed.
    TAILQ_ENTRY(entry) link;
};

TAILQ_HEAD(entry_list, entry);

struct programs {
    struct device *device;
    pthread_mutex_t lock;
    pthread_cond_t published;
    struct entry_list entries; // The most recently used first.
    _Atomic size_t count;
};

struct programs *programs_new(struct device *device) {
    struct programs *programs = allocate(1, sizeof *programs);
    *programs = (struct programs){device, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&programs->entries);
    return programs;
}

static void unload(struct programs *programs, struct entry_list *list) {
    for (struct entry *entry = TAILQ_FIRST(list), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        clReleaseProgram(entry->program.handle);
        if (entry->program.number)
            pocl_unload(programs->device->scratch.path, entry->program.number);
        programs->count--;
        free(entry);
    }
}

void programs_free(struct programs *programs) {
    if (!programs) return;
    unload(programs, &programs->entries);
    free(programs);
}

static struct entry *add(struct programs *programs, const struct digest *key) {
    struct entry *entry = allocate(1, sizeof *entry);
    if (key) *entry = (struct entry){*key, true};
    TAILQ_INSERT_HEAD(&programs->entries, entry, link);
    return entry;
}

static struct entry *find(struct programs *programs, const struct digest *key) {
    struct entry *entry;
    TAILQ_FOREACH (entry, &programs->entries, link)
        if (entry->has_key && digest_equal(&entry->key, key)) break;
    return entry;
}

static cl_program use(struct programs *programs, struct entry *entry) {
    if (!entry || !entry->program.handle) return NULL;
    TAILQ_REMOVE(&programs->entries, entry, link);
    TAILQ_INSERT_HEAD(&programs->entries, entry, link);
    clRetainProgram(entry->program.handle);
    return entry->program.handle;
}

cl_program programs_find(struct programs *programs, const struct digest *key) {
    pthread_mutex_lock(&programs->lock);
    cl_program handle = use(programs, find(programs, key));
    pthread_mutex_unlock(&programs->lock);
    return handle;
}

cl_program programs_claim(struct programs *programs, const struct digest *key) {
    struct entry *entry;
    pthread_mutex_lock(&programs->lock);
    while ((entry = find(programs, key)) && !entry->program.handle)
        pthread_cond_wait(&programs->published, &programs->lock);
    cl_program handle = use(programs, entry ? entry : add(programs, key));
    pthread_mutex_unlock(&programs->lock);
    return handle;
}

cl_program programs_publish(struct programs *programs, const struct digest *key,
                            struct loaded_program program) {
    pthread_mutex_lock(&programs->lock);
    struct entry *entry = key ? find(programs, key) : add(programs, NULL);
    entry->program = program;
    if (use(programs, entry)) {
        programs->count++;
    } else {
        TAILQ_REMOVE(&programs->entries, entry, link);
        free(entry);
    }
    pthread_cond_broadcast(&programs->published);
    pthread_mutex_unlock(&programs->lock);
    return program.handle;
}

// PoCL counts a program's kernels, and keeps a kernel until its launches are done. A driver that
// does not count kernels keeps their program by itself.
static bool is_unused(const struct entry *entry) {
    cl_uint references = 0;
    if (entry->program.handle)
        clGetProgramInfo(entry->program.handle, CL_PROGRAM_REFERENCE_COUNT, sizeof references,
                         &references, NULL);
    return references == 1;
}

void programs_trim(struct programs *programs) {
    size_t room = programs->device->is_pocl ? MOST_UNUSED_IN_POCL : MOST_UNUSED;
    if (!programs->device->is_pocl && programs->count <= room) return;
    struct entry_list surplus = TAILQ_HEAD_INITIALIZER(surplus);
    pthread_mutex_lock(&programs->lock);
    for (struct entry *entry = TAILQ_FIRST(&programs->entries), *older; entry; entry = older) {
        older = TAILQ_NEXT(entry, link);
        if (!is_unused(entry)) continue;
        if (room && entry->has_key) {
            room--;
            continue;
        }
        TAILQ_REMOVE(&programs->entries, entry, link);
        TAILQ_INSERT_TAIL(&surplus, entry, link);
    }
    pthread_mutex_unlock(&programs->lock);
    unload(programs, &surplus);
}

bool programs_make_room(struct programs *programs, struct error *error) {
    programs_trim(programs);
    return !programs->device->is_pocl || programs->count < MOST_IN_POCL ||
           error_set(error, CLD_NO_MEMORY, "the device's worker can hold at most %d kernels",
                     MOST_IN_POCL);
}
