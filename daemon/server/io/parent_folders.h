// `mkdir -p` for the server's sockets and cache.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

// Makes each missing folder that `path` names before a slash. False, with errno, if it cannot.
bool make_folders_above(const char *path, mode_t mode);
