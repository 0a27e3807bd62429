// The daemon's settings. Flags come first, then the configuration file, then the defaults.
#pragma once

#include "daemon/base/error.h"
#include "daemon/base/memory.h"
#include "daemon/base/settings.h"

struct config {
    struct arena arena;
    const char *socket;
    struct worker_settings workers; // For every worker, less the device.
};

// NULL where a flag was not given.
struct config_flags {
    const char *socket, *cache_dir, *file;
};

// Needs config_deinit even if it fails.
bool config_init(struct config *config, const struct config_flags *flags, struct error *error);
void config_deinit(struct config *config);
