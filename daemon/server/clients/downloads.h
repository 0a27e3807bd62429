// Sends a remote client its Completions, each followed by the outputs that lie in shared memory.
//
// They go in order, so that a job never seems to end before a job that it waited for. A chunk is
// read only when the chunk before it has left, so a large output cannot stall the loop.
#pragma once

#include "daemon/server/io/endpoint.h"
#include "daemon/server/objects/job_object.h"

struct downloads {
    struct endpoint *endpoint;
    struct buffer_store *store;
    STAILQ_HEAD(, download) queue;
    size_t backlog; // What the queue counts for against MAX_BACKLOG_BYTES.
};

void downloads_init(struct downloads *downloads, struct endpoint *endpoint,
                    struct buffer_store *store);
void downloads_deinit(struct downloads *downloads);

// `frame` is the worker's notice, and `account` pays for any memory that came with it. Fails only
// for a completion that has outputs.
bool downloads_add(struct downloads *downloads, struct account *account,
                   const struct job_object *job, Cld__Completion *completion,
                   const struct frame *frame, struct error *error);
// Sends more, once the endpoint has drained. False if an output cannot be read.
bool downloads_continue(struct downloads *downloads);
