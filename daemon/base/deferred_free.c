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

struct disposal {
    void (*release)(void *object);
    void *object;
};

static void *run(void *argument) {
    struct disposal *disposal = argument;
    disposal->release(disposal->object);
    free(disposal);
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
    struct disposal *disposal = duplicate(&(struct disposal){release, object}, sizeof *disposal);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    if (pthread_create(&thread, &attributes, run, disposal)) run(disposal);
    pthread_attr_destroy(&attributes);
}

bool deferred_free_wait(void) {
    pthread_mutex_lock(&lock);
    bool waits = pending;
    while (pending) pthread_cond_wait(&finished, &lock);
    pthread_mutex_unlock(&lock);
    return waits;
}

struct mapping {
    char *bytes;
    size_t size;
};

// Each call keeps the other threads from mapping memory. They get their turn between two pieces.
static void unmap(void *object) {
    enum { PIECE = 4 << 20, PAUSE_US = 50 };
    struct mapping *mapping = object;
    for (size_t at = 0; at < mapping->size; at += PIECE) {
        if (at) usleep(PAUSE_US);
        munmap(mapping->bytes + at, MIN((size_t)PIECE, mapping->size - at));
    }
    free(mapping);
}

void deferred_unmap(const void *bytes, size_t size) {
    struct mapping mapping = {(char *)bytes, size};
    if (bytes) deferred_free(unmap, duplicate(&mapping, sizeof mapping), size);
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
