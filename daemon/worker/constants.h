// The fixed buffers on the device, shared among all plans of all programs by their keys.
#pragma once

#include "daemon/base/digest.h"
#include "daemon/worker/state.h"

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

// A new reference, or NULL if there is none with that key.
struct constant *constant_find(struct constants *store, const struct digest *key);
// One that nobody else can find, while it is being filled.
struct constant *constant_new(const struct digest *key, struct memory *taken, size_t size);
// Lets others find it. Returns the one to use instead, which is another if that was there first.
struct constant *constant_offer(struct constants *store, struct constant *taken);
void constant_unref(struct constant *constant);
