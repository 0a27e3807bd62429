// Plans ahead for a client whose inputs grow by one from job to job, as they do in generation.
// Each of its jobs has new shapes, and would otherwise wait for a plan of its own.
#pragma once

#include "daemon/base/text.h"
#include "daemon/worker/program.h"

struct client;

struct trail {
    struct text key; // Of the latest job's first stage.
    unsigned steps;  // How many jobs in a row have grown.
};

void foresee(struct trail *trail, struct program *program, const struct text *key,
             const struct client *client);
