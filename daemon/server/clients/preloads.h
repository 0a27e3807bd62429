// Loads the models of the configuration, each by a run of `cldctl load`. So model files are read in
// a client's process, where a bad file can hold nothing up.
#pragma once

#include <uv.h>

#include "daemon/server/config/config.h"

// The cldctl for the model `name` has ended. `how` completes "the process ...".
typedef void preload_handler(void *owner, const char *name, const char *how);

// It starts as {0}.
struct preloads {
    struct arena arena;
    LIST(struct preload *) all;
    preload_handler *ended; // NULL once stopped.
    void *owner;
};

// `socket` is the daemon's, to which each cldctl connects.
void preloads_start(struct preloads *preloads, uv_loop_t *loop, const struct config *config,
                    const char *socket, preload_handler *ended, void *owner);
// Kills the processes that are still loading. The handler does not run again.
void preloads_stop(struct preloads *preloads);
// After the loop has run out.
void preloads_deinit(struct preloads *preloads);

// Whether this process is one of the cldctls.
bool preloads_include(const struct preloads *preloads, pid_t pid);
// Whether a model of this name is still loading.
bool preloads_will_publish(const struct preloads *preloads, const char *name);
