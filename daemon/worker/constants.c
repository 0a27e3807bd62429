#include "daemon/worker/constants.h"

#include <stdlib.h>

void constants_init(struct constants *store) {
    pthread_mutex_init(&store->lock, NULL);
    pthread_mutex_init(&store->setup, NULL);
    for (size_t i = 0; i < CONSTANT_BUCKETS; i++) TAILQ_INIT(&store->buckets[i]);
}

struct constant *constant_find(struct constants *store, const struct digest *key) {
    struct constant *constant;
    pthread_mutex_lock(&store->lock);
    TAILQ_FOREACH (constant, &store->buckets[key->bytes[0]], link)
        if (digest_equal(&constant->key, key)) break;
    if (constant) constant->references++;
    pthread_mutex_unlock(&store->lock);
    return constant;
}

struct constant *constant_add(struct constants *store, const struct digest *key,
                              struct memory *taken) {
    struct constant *constant = allocate(1, sizeof *constant);
    *constant = (struct constant){store, *key, taken, 1};
    pthread_mutex_lock(&store->lock);
    TAILQ_INSERT_HEAD(&store->buckets[key->bytes[0]], constant, link);
    pthread_mutex_unlock(&store->lock);
    return constant;
}

void constant_unref(struct constant *constant) {
    if (!constant) return;
    struct constants *store = constant->store;
    pthread_mutex_lock(&store->lock);
    bool last = --constant->references == 0;
    if (last) TAILQ_REMOVE(&store->buckets[constant->key.bytes[0]], constant, link);
    pthread_mutex_unlock(&store->lock);
    if (!last) return;
    memory_free(constant->memory);
    free(constant);
}
