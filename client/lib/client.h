// The client, which every other object holds a reference to.
//
// One lock guards the client and all that can change in its objects. It is never held while
// blocking. Functions inside the library expect it to be held, unless they say otherwise.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "client/lib/arena.h"
#include "client/lib/connection.h"
#include "client/lib/devices.h"
#include "client/lib/download.h"
#include "client/lib/handles.h"
#include "client/lib/job.h"
#include "client/lib/memory.h"
#include "client/lib/question.h"
#include "client/lib/wait.h"

struct cld_client {
    pthread_mutex_t lock;
    atomic_size_t references;
    LIST_ENTRY(cld_client) link; // Among all clients of the process.

    // Holds the texts and devices that callers were given, which must outlive the connection that
    // they came from.
    struct arena arena;
    struct error arena_error;
    char **texts;
    size_t text_count;

    struct connection connection;
    struct waiters waiters;
    struct handles handles;
    struct devices devices;
    struct pool pool;
    struct job_queue jobs;
    struct download download;
    struct questions questions; // Asked, and not yet answered.
};

// client_ref and client_unref are called without the lock. client_unref accepts NULL.
cld_client *client_ref(cld_client *client);
void client_unref(cld_client *client);

static inline void client_lock(cld_client *client) { pthread_mutex_lock(&client->lock); }
static inline void client_unlock(cld_client *client) { pthread_mutex_unlock(&client->lock); }

// A copy of the text that lasts as long as the client, or NULL. Equal texts are kept once.
const char *client_keep_text(cld_client *client, const char *text);
