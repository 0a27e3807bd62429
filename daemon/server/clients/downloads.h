// A remote client's Completions, each followed by the outputs that lie in regions.
//
// They go in order, so that a job never seems to end before one that it waited for. A chunk is read
// only when the one before it has left, so an output of any size costs the loop one chunk a turn.
#pragma once

#include "daemon/server/objects/handle_table.h"

struct connection;

struct downloads {
    STAILQ_HEAD(, download) queue;
    size_t backlog; // What the queue weighs, in the bytes of MAX_BACKLOG_BYTES.
};

void downloads_init(struct downloads *downloads);
void downloads_deinit(struct downloads *downloads);

// `frame` is the worker's. Fails only for a completion that has outputs.
bool downloads_add(struct connection *connection, const struct object *job,
                   Cld__Completion *completion, const struct frame *frame, struct error *error);
// For when the connection's backlog has gone. May close the connection.
void downloads_continue(struct connection *connection);
