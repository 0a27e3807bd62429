// A model: named tensors on one device. All state of a training run is among them, the seed and the
// count of steps too, so saving them is enough to resume exactly.
#pragma once

#include <cjson/cJSON.h>

#include "client/train/arguments.h"

#define OWN_PREFIX "cld."
#define SEED_NAME OWN_PREFIX "seed"
#define STEPS_NAME OWN_PREFIX "steps"

struct failure {
    cld_status status;
    char message[1024];
};

// Keeps the first failure only. Returns false, so that a check can end in `return`.
bool fail(struct failure *failure, cld_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// Waits for a job, whatever signals come. A failure's message names the variable `name`.
bool await(cld_job *job, const char *name, struct failure *failure);

struct cld_model {
    size_t references;
    // libcld has no call that takes a reference to a client, so `anchor`, an empty graph, holds
    // one.
    cld_client *client;
    cld_graph *anchor;
    char *device;
    uint64_t seed;
    cld_variable_info **variables;
    size_t variable_count;
    cJSON *metadata;
    struct failure creation, latest; // A model whose creation failed stays failed.
};

// Starts a call that reports through cld_model_status. False if the model cannot be used.
bool model_begin(cld_model *model);
cld_variable_info *model_find(const cld_model *model, const char *name);
// Makes a tensor on the model's device, and waits until the elements are there. NULL elements are
// zeros.
cld_tensor *model_tensor(cld_model *model, const char *name, cld_type type, cld_shape shape,
                         const void *elements, struct failure *failure);
// Adds a variable. NULL on failure.
cld_variable_info *model_add(cld_model *model, const char *name, cld_type type, cld_shape shape,
                             const void *elements, bool trainable, struct failure *failure);
