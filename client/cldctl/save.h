// Saves a job's outputs as .npy files. They are written beside their files and renamed once all are
// whole, so a failure costs no file that was there before.
#pragma once

#include <stdbool.h>

#include "cld.h"

// Set the first two.
struct output {
    const char *name, *path;
    char *target;    // The path, with links followed.
    char *temporary; // NULL for a pipe or a device, which is written directly.
};

// False after a complaint.
bool save_outputs(cld_job *job, struct output *outputs, size_t count);
