// Weights and other constants on the device. All plans of all programs share them, by their keys.
#pragma once

#include "daemon/base/digest.h"
#include "daemon/worker/core/context.h"

struct constant {
    struct constants *store; // NULL until it is offered.
    struct digest key;
    struct memory *memory;
    size_t size;
    _Atomic unsigned references; // Changed under the store's lock, and read without it too.
    LIST_ENTRY(constant) link;
};

// A store is thread-safe.
struct constants *constants_new(void);
void constants_free(struct constants *store);

// A new reference, or NULL if the store has no constant with that key.
struct constant *constant_find(struct constants *store, const struct digest *key);
// A constant that is in no store yet, so that nobody finds it while it is being filled.
struct constant *constant_new(const struct digest *key, struct memory *taken, size_t size);
// Adds a constant to the store and returns it, or else returns the equal constant that was first.
struct constant *constant_offer(struct constants *store, struct constant *taken);
void constant_unref(struct constant *constant);
