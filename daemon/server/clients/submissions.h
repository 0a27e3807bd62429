// A job in the server, from its Submit to its one Completion.
//
// Jobs can wait for jobs on other devices, so the server keeps those dependencies. A job whose
// predecessors are pending goes to its worker at once, held, which keeps its place in the order of
// its tensors. It is resumed when the last predecessor succeeds, and aborted when any fails. Its
// Completion then comes from the worker like any other, so a long chain never recurses here.
#pragma once

#include "daemon/server/clients/connection.h"

// Checks a pending job and sends it to a worker, or else fails it.
void submission_start(struct connection *connection, struct job_object *job, Cld__Submit *taken);
// Opens the job's gate, if it is a gate that is still closed.
void submission_signal(struct connection *connection, struct job_object *job);
// Asks the job's worker to end it with this status, unless the job has been aborted or has ended.
void submission_abort(struct connection *connection, struct job_object *job, cld_status status,
                      const char *message);
// Aborts the client's closed gates, for when no more Signals will be read.
void submissions_abort_gates(struct connection *connection);

// Passes the worker's Completion on to the client. May free the job.
void submission_complete(struct connection *connection, struct job_object *job,
                         Cld__Completion *completion, const struct frame *frame);
// Sends the client a Completion of the server's own. May free the job.
void submission_fail(struct connection *connection, struct job_object *job, struct error *error);
// The job's worker has died. Sends the job once more if it can, and otherwise fails it with
// `error`, which may free it.
void submission_retry_or_fail(struct connection *connection, struct job_object *job,
                              struct error *error);
