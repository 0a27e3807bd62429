// A model: named tensors on one device. All that a run of training depends on is one of them, the
// seed and the count of steps too, so saving them is enough to go on exactly where it stopped.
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

// Keeps the first. Returns false.
bool fail(struct failure *failure, cld_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// Waits whatever signals come. A failure is told with the name of the variable that it concerns.
bool await(cld_job *job, const char *name, struct failure *failure);

struct cld_model {
    size_t references;
    cld_client *client; // Kept alive by `anchor`, since libcld has no other way to hold it.
    cld_graph *anchor;
    char *device;
    uint64_t seed;
    cld_variable_info **variables;
    size_t variable_count;
    cJSON *metadata;
    struct failure birth, latest; // A model that failed at birth stays failed.
};

// Starts a call that reports through cld_model_status. False if the model cannot be used.
bool model_begin(cld_model *model);
cld_variable_info *model_find(const cld_model *model, const char *name);
// A tensor on the model's device, once the elements are there. NULL elements are zeros.
cld_tensor *model_tensor(cld_model *model, const char *name, cld_type type, cld_shape shape,
                         const void *elements, struct failure *failure);
// NULL on failure.
cld_variable_info *model_add(cld_model *model, const char *name, cld_type type, cld_shape shape,
                             const void *elements, bool trainable, struct failure *failure);
