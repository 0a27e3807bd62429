#include "daemon/base/deferred_free.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/allocate.h"

enum { LARGE = 2 << 20, STACK_SIZE = 1 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER;
static size_t pending;

struct pending_free {
    void (*release)(void *object);
    void *object;
};

static void *run(void *argument) {
    struct pending_free *item = argument;
    item->release(item->object);
    free(item);
    pthread_mutex_lock(&lock);
    if (!--pending) pthread_cond_broadcast(&finished);
    pthread_mutex_unlock(&lock);
    return NULL;
}

void deferred_free(void (*release)(void *object), void *object, size_t size) {
    if (size < LARGE) {
        release(object);
        return;
    }
    pthread_mutex_lock(&lock);
    pending++;
    pthread_mutex_unlock(&lock);
    struct pending_free *item = duplicate(&(struct pending_free){release, object}, sizeof *item);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    if (pthread_create(&thread, &attributes, run, item)) run(item);
    pthread_attr_destroy(&attributes);
}

bool deferred_free_wait(void) {
    pthread_mutex_lock(&lock);
    bool waits = pending;
    while (pending) pthread_cond_wait(&finished, &lock);
    pthread_mutex_unlock(&lock);
    return waits;
}

struct mapped_range {
    char *bytes;
    size_t size;
};

// Unmaps in pieces, with pauses between: while munmap runs, no other thread can map memory.
static void unmap(void *object) {
    enum { PIECE = 4 << 20, PAUSE_US = 50 };
    struct mapped_range *range = object;
    for (size_t at = 0; at < range->size; at += PIECE) {
        if (at) usleep(PAUSE_US);
        munmap(range->bytes + at, MIN((size_t)PIECE, range->size - at));
    }
    free(range);
}

void deferred_unmap(const void *bytes, size_t size) {
    struct mapped_range range = {(char *)bytes, size};
    if (bytes) deferred_free(unmap, duplicate(&range, sizeof range), size);
}

static void close_memfd(void *object) {
    close(*(int *)object);
    free(object);
}

void deferred_close(int fd) {
    struct stat file = {0};
    if (fd < 0) return;
    fstat(fd, &file);
    deferred_free(close_memfd, duplicate(&fd, sizeof fd), (size_t)file.st_size);
}
