// The fixed buffers of one program, shared among its plans by their keys.
#pragma once

#include <pthread.h>

#include "daemon/base/digest.h"
#include "daemon/worker/state.h"

struct constant {
    struct constants *store;
    struct digest key;
    struct memory *memory;
    unsigned references;
    TAILQ_ENTRY(constant) link;
};

enum { CONSTANT_BUCKETS = 256 };

// Thread-safe.
struct constants {
    pthread_mutex_t lock;
    pthread_mutex_t setup; // Held while a plan's constants are made, so that none is made twice.
    TAILQ_HEAD(, constant) buckets[CONSTANT_BUCKETS];
};

void constants_init(struct constants *store);
// Both return a new reference. The first returns NULL if there is none with that key.
struct constant *constant_find(struct constants *store, const struct digest *key);
struct constant *constant_add(struct constants *store, const struct digest *key,
                              struct memory *taken);
void constant_unref(struct constant *constant);
