// A job, from its Submit to its one Completion.
//
// Jobs can wait for jobs on other devices, so the server keeps those waits. A job whose
// predecessors are under way goes to its worker at once, held, which keeps its place in the order
// of its tensors. It is resumed when the last one succeeds, and aborted when any fails. Its own
// Completion then comes from the worker like any other, so a long chain never recurses here.
#pragma once

#include "daemon/server/clients/connection.h"

void submission_start(struct connection *connection, struct object *job, Cld__Submit *taken);
// Its worker has died. The job is sent once more if it can be, and otherwise fails with `error`.
void submission_lose(struct connection *connection, struct object *job, struct error *error);
void submission_abort(struct connection *connection, struct object *job, cld_status status,
                      const char *message);
void submission_signal(struct connection *connection, struct object *job);
// No more Signals will be read.
void submissions_cancel_gates(struct connection *connection);
// The client is leaving.
void submissions_abandon(struct connection *connection);

// These answer the client, and may free the job.
void submission_complete(struct connection *connection, struct object *job,
                         Cld__Completion *completion, const struct frame *frame);
void submission_fail(struct connection *connection, struct object *job, struct error *error);
