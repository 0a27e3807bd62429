#include "daemon/device/loaded_programs.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "daemon/device/device_internal.h"
#include "daemon/device/pocl.h"

// Each of PoCL's programs takes five of the process's 65,000 mappings, and loads in 2 ms.
enum { MOST_UNUSED = 512, MOST_UNUSED_IN_POCL = 32, MOST_IN_POCL = 3000 };

struct program_entry {
    struct digest key;
    bool has_key;
    struct loaded_program program; // It has no handle while the key is claimed.
    TAILQ_ENTRY(program_entry) link;
};

TAILQ_HEAD(program_list, program_entry);

struct loaded_programs {
    struct device *device;
    pthread_mutex_t lock;
    pthread_cond_t published;
    struct program_list entries; // The most recently used first.
    _Atomic size_t count;
};

struct loaded_programs *loaded_programs_new(struct device *device) {
    struct loaded_programs *programs = allocate(1, sizeof *programs);
    *programs =
        (struct loaded_programs){device, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&programs->entries);
    return programs;
}

static void unload(struct loaded_programs *programs, struct program_list *list) {
    for (struct program_entry *entry = TAILQ_FIRST(list), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        clReleaseProgram(entry->program.handle);
        if (entry->program.number)
            pocl_unload(programs->device->scratch.path, entry->program.number);
        programs->count--;
        free(entry);
    }
}

void loaded_programs_free(struct loaded_programs *programs) {
    if (!programs) return;
    unload(programs, &programs->entries);
    free(programs);
}

static struct program_entry *add(struct loaded_programs *programs, const struct digest *key) {
    struct program_entry *entry = allocate(1, sizeof *entry);
    if (key) *entry = (struct program_entry){*key, true};
    TAILQ_INSERT_HEAD(&programs->entries, entry, link);
    return entry;
}

static struct program_entry *find(struct loaded_programs *programs, const struct digest *key) {
    struct program_entry *entry;
    TAILQ_FOREACH (entry, &programs->entries, link)
        if (entry->has_key && digest_equal(&entry->key, key)) break;
    return entry;
}

static cl_program use(struct loaded_programs *programs, struct program_entry *entry) {
    if (!entry || !entry->program.handle) return NULL;
    TAILQ_REMOVE(&programs->entries, entry, link);
    TAILQ_INSERT_HEAD(&programs->entries, entry, link);
    clRetainProgram(entry->program.handle);
    return entry->program.handle;
}

cl_program loaded_programs_find(struct loaded_programs *programs, const struct digest *key) {
    pthread_mutex_lock(&programs->lock);
    cl_program handle = use(programs, find(programs, key));
    pthread_mutex_unlock(&programs->lock);
    return handle;
}

cl_program loaded_programs_claim(struct loaded_programs *programs, const struct digest *key) {
    struct program_entry *entry;
    pthread_mutex_lock(&programs->lock);
    while ((entry = find(programs, key)) && !entry->program.handle)
        pthread_cond_wait(&programs->published, &programs->lock);
    cl_program handle = use(programs, entry ? entry : add(programs, key));
    pthread_mutex_unlock(&programs->lock);
    return handle;
}

cl_program loaded_programs_publish(struct loaded_programs *programs, const struct digest *key,
                                   struct loaded_program program) {
    pthread_mutex_lock(&programs->lock);
    struct program_entry *entry = key ? find(programs, key) : add(programs, NULL);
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

uint64_t loaded_programs_number(struct loaded_programs *programs, cl_program handle) {
    const struct program_entry *entry;
    pthread_mutex_lock(&programs->lock);
    TAILQ_FOREACH (entry, &programs->entries, link)
        if (entry->program.handle == handle) break;
    uint64_t number = entry ? entry->program.number : 0;
    pthread_mutex_unlock(&programs->lock);
    return number;
}

// Whether the table has the only reference. PoCL counts a program's kernels as references, and
// keeps a kernel until its launches are done. A driver that does not count kernels keeps their
// program alive by itself.
static bool is_unused(const struct program_entry *entry) {
    cl_uint references = 0;
    if (entry->program.handle)
        clGetProgramInfo(entry->program.handle, CL_PROGRAM_REFERENCE_COUNT, sizeof references,
                         &references, NULL);
    return references == 1;
}

void loaded_programs_trim(struct loaded_programs *programs) {
    size_t room = programs->device->is_pocl ? MOST_UNUSED_IN_POCL : MOST_UNUSED;
    if (!programs->device->is_pocl && programs->count <= room) return;
    struct program_list surplus = TAILQ_HEAD_INITIALIZER(surplus);
    pthread_mutex_lock(&programs->lock);
    for (struct program_entry *entry = TAILQ_FIRST(&programs->entries), *older; entry;
         entry = older) {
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

bool loaded_programs_make_room(struct loaded_programs *programs, struct error *error) {
    loaded_programs_trim(programs);
    return !programs->device->is_pocl || programs->count < MOST_IN_POCL ||
           error_set(error, CLD_NO_MEMORY, "the device's worker can hold at most %d kernels",
                     MOST_IN_POCL);
}
