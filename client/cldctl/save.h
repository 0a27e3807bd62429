// Saves a job's outputs as .npy files. Each is written to a temporary file, and all are renamed
// once all are whole, so a failure damages no file that was there before.
#pragma once

#include <stdbool.h>

#include "cld.h"

// The caller sets `name` and `path`.
struct output {
    const char *name, *path;
    char *target;    // The path, with links followed.
    char *temporary; // NULL for a pipe or a device, which is written directly.
};

// False after printing an error.
bool save_outputs(cld_job *job, struct output *outputs, size_t count);
