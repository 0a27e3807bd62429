// Loads the models of the configuration, each by a run of `cldctl load`: files are read on the
// client's side, where a bad one can hold nothing up.
#pragma once

#include <uv.h>

#include "daemon/server/config/config.h"

struct server;

// It starts as {0}.
struct preloads {
    struct arena arena;
    LIST(struct preload *) all;
};

void preloads_start(struct server *server, const char *socket);
// The preloads must last until the loop has run out.
void preloads_stop(struct preloads *preloads);

// Whether that process is loading one.
bool preloads_include(const struct preloads *preloads, pid_t pid);
// Whether a model of that name is still loading.
bool preloads_will_publish(const struct preloads *preloads, const char *name);
