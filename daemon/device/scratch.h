// The scratch folder: a worker's own, for the files that a driver builds and runs kernels from.
//
// PoCL aborts, or compiles in the middle of a launch, when one of those files is gone. So the
// folder lies among the system's temporary files, where removing the cache does not touch it, and
// in the cache folder only if no temporary folder may hold programs. Drivers trust what they find
// there, so the folder is never used again: its worker removes it or, after a crash, the next
// worker.
#pragma once

#include <limits.h>
#include <pthread.h>

#include "daemon/base/error.h"

// The subfolder for the files of the programs that are loaded.
#define LOADED_FOLDER "loaded"
// Starts the name of each compiler process's subfolder.
#define COMPILER_FOLDER_PREFIX "compiler-"

struct scratch {
    const char *cache_dir;
    pthread_mutex_t lock;
    int fd; // Locked, to show that the folder is in use. Child processes inherit it.
    // The folder's path through /proc/self/fd. The path stays the same when the folder is made
    // again, and no other user can put a folder of their own in its place.
    char path[32];
};

// Makes a scratch folder, and removes those of workers that have ended. A confined worker can do
// neither, so this comes before confinement, and scratch_init after it.
bool scratch_create(char path[PATH_MAX], const char *cache_dir, struct error *error);
bool scratch_init(struct scratch *scratch, const char *created, const char *cache_dir,
                  struct error *error);
void scratch_remove(struct scratch *scratch);
void scratch_deinit(struct scratch *scratch);

// Makes the folder again if it is gone. Fails if a driver could not write there.
bool scratch_check(struct scratch *scratch, struct error *error);
// Removes all but the files of loaded programs and of compiler processes.
void scratch_clear(const char *path);
