// Separate processes, each a client of the daemon, that work through a corpus together.
#pragma once

#include <sys/types.h>

#include "corpus.h"

enum { TEAM_SIZE = 4 };

struct member {
    pid_t pid;
    size_t passages;
    double started, ended; // Not counting the loading of the model.
};

struct outcome {
    struct member members[TEAM_SIZE];
    float *scores; // For each passage, its similarity to the question. The caller frees them.
};

struct outcome team_score(const char *model_path, const struct corpus *corpus,
                          const float *question);
