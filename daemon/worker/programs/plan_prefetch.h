// Plans ahead for a client whose inputs grow by one from job to job, as they do when a language
// model generates text. Each such job has new shapes, and would otherwise wait for its plan.
#pragma once

#include "daemon/worker/programs/program.h"

// What one client's jobs of one program have looked like. It starts as {0}.
struct shape_history {
    struct text key;  // The plan key of the latest job's first stage.
    unsigned growths; // How many jobs in a row have grown.
};

// Adds a job's first plan key to the history, and prefetches the plans that are likely to follow.
void prefetch_plans(struct shape_history *history, struct program *program, const struct text *key,
                    struct worker_client *client);
