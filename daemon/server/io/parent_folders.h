#pragma once

#include <stdbool.h>
#include <sys/types.h>

// Makes every folder that `path` names before a slash, as far as it is missing. Sets errno.
bool make_folders_above(const char *path, mode_t mode);
