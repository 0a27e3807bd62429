#include "daemon/worker/memory/constants.h"

#include <stdlib.h>

struct constants {
    pthread_mutex_t lock;
    LIST_HEAD(bucket, constant) buckets[1 << 12];
};

struct constants *constants_new(void) {
    struct constants *store = allocate(1, sizeof *store);
    pthread_mutex_init(&store->lock, NULL);
    return store;
}

void constants_free(struct constants *store) { free(store); }

static struct bucket *bucket_of(struct constants *store, const struct digest *key) {
    return &store->buckets[(key->bytes[0] << 8 | key->bytes[1]) % LENGTH(store->buckets)];
}

static struct constant *find_or_add(struct constants *store, const struct digest *key,
                                    struct constant *offered) {
    struct constant *constant;
    pthread_mutex_lock(&store->lock);
    LIST_FOREACH (constant, bucket_of(store, key), link)
        if (digest_equal(&constant->key, key)) break;
    if (constant) {
        constant->references++;
    } else if (offered) {
        offered->store = store;
        LIST_INSERT_HEAD(bucket_of(store, key), offered, link);
    }
    pthread_mutex_unlock(&store->lock);
    return constant;
}

struct constant *constant_find(struct constants *store, const struct digest *key) {
    return find_or_add(store, key, NULL);
}

struct constant *constant_new(const struct digest *key, struct memory *taken, size_t size) {
    return duplicate(&(struct constant){NULL, *key, taken, size, 1}, sizeof(struct constant));
}

struct constant *constant_offer(struct constants *store, struct constant *taken) {
    struct constant *earlier = taken->store ? NULL : find_or_add(store, &taken->key, taken);
    if (!earlier) return taken;
    constant_unref(taken);
    return earlier;
}

void constant_unref(struct constant *constant) {
    if (!constant) return;
    struct constants *store = constant->store;
    if (store) {
        pthread_mutex_lock(&store->lock);
        bool last = --constant->references == 0;
        if (last) LIST_REMOVE(constant, link);
        pthread_mutex_unlock(&store->lock);
        if (!last) return;
    }
    memory_free(constant->memory);
    free(constant);
}
