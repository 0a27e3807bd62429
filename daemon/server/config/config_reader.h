// Reads the configuration. A flag overrides the file, and the file overrides the defaults.
#pragma once

#include "daemon/base/error.h"
#include "daemon/server/config/config.h"

// The daemon's command-line flags. Each is NULL if it was not given.
struct config_flags {
    const char *socket, *cache_dir, *file;
};

// Needs config_deinit even if it fails.
bool config_init(struct config *config, const struct config_flags *flags, struct error *error);
void config_deinit(struct config *config);
