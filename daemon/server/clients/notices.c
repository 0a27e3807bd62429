#include "daemon/server/clients/notices.h"

#include "daemon/server/clients/placement.h"
#include "daemon/server/clients/submissions.h"

// Loads and jobs

static bool is_pending_on(const struct object *object, uint32_t device) {
    return object->state == OBJECT_PENDING && object->device == device;
}

// Searches the pending objects, since a program's handle can be reused before its Loaded comes.
static struct program_object *find_loading(struct connection *connection, uint32_t device,
                                           uint32_t handle) {
    struct object *object;
    TAILQ_FOREACH (object, &connection->handles.pending, pending_link)
        if (object->kind == OBJECT_PROGRAM && object->handle == handle && object->device == device)
            break;
    return as_program(object);
}

// Progress does not pile up for a client that is not reading.
static bool deliver_progress(struct connection *connection, Cld__Progress *progress) {
    if (connection->takes_progress && !endpoint_backlog(connection->endpoint))
        connection_reply(connection, REPLY(0, PROGRESS, .progress = progress), NULL, 0);
    return true;
}

static bool deliver_reply(struct connection *connection, uint32_t device, Cld__Reply *reply,
                          const struct frame *frame) {
    if (reply->body_case == CLD__REPLY__BODY_PROGRESS)
        return deliver_progress(connection, reply->progress);
    if (reply->body_case == CLD__REPLY__BODY_LOADED) {
        struct program_object *program = find_loading(connection, device, reply->loaded->handle);
        if (program) placement_finish_load(connection, program, reply->loaded);
        return program != NULL;
    }
    if (reply->body_case != CLD__REPLY__BODY_COMPLETION) return false;
    struct job_object *job = as_job(handles_at(&connection->handles, reply->completion->handle));
    if (!job || !is_pending_on(&job->head, device)) return false;
    submission_complete(connection, job, reply->completion, frame);
    return true;
}

// A worker could not load a program that was accepted before. The jobs that it has for the program
// fail there. The program is withdrawn, so that the next job sends it again.
static void withdraw_failed_load(struct connection *connection, uint32_t device, uint32_t handle) {
    struct program_object *program = as_program(handles_at(&connection->handles, handle));
    if (program && program->head.state != OBJECT_PENDING)
        placement_withdraw(connection, &program->head, DEVICE_BIT(device));
}

bool notices_deliver(struct connection *connection, uint32_t device, Cld__Notice *notice,
                     const struct frame *frame) {
    bool asked = notice->failed_load ||
                 (notice->reply && deliver_reply(connection, device, notice->reply, frame));
    if (notice->failed_load) withdraw_failed_load(connection, device, notice->failed_load);
    connection_throttle(connection);
    return asked;
}

void notices_lose_pending(struct connection *connection, uint32_t device, struct error *error) {
    for (struct object *object = TAILQ_FIRST(&connection->handles.pending), *next; object;
         object = next) {
        next = TAILQ_NEXT(object, pending_link);
        if (object->device != device) continue;
        if (object->kind == OBJECT_JOB) submission_retry_or_fail(connection, as_job(object), error);
        else placement_fail_load(connection, as_program(object), error);
    }
    connection_throttle(connection);
}

// Peer copies. Each is freed before its client's connection closes, so connection_find succeeds.

static bool supply_source(struct connection *connection, const struct job_object *job,
                          Cld__Operand *source, const struct frame *frame) {
    Cld__Supply supply = {PROTOBUF_C_MESSAGE_INIT(&cld__supply__descriptor), job->head.handle,
                          source};
    return connection_order(connection, job->head.device, ORDER(SUPPLY, .supply = &supply),
                            frame->fds, frame->fd_count);
}

void notices_deliver_to_peer_copy(struct client_set *clients, const struct supervisor *supervisor,
                                  const Cld__Notice *notice, const struct frame *frame) {
    if (!notice->reply || notice->reply->body_case != CLD__REPLY__BODY_COMPLETION) return;
    const Cld__Completion *completion = notice->reply->completion;
    struct peer_copy *copy = peer_copies_find(&clients->peer_copies, supervisor, notice->client);
    if (!copy || (!completion->status && !completion->n_outputs)) return;
    struct connection *connection = connection_find(clients, copy->client_id);
    if (completion->status)
        submission_abort(connection, copy->job, (cld_status)completion->status,
                         completion->message);
    else if (!supply_source(connection, copy->job, completion->outputs[0], frame))
        submission_abort(connection, copy->job, CLD_BUSY, "the daemon is out of descriptors");
    else peer_copy_free(copy);
}

void notices_lose_peer_copies(struct client_set *clients, const struct supervisor *supervisor,
                              const struct error *error) {
    for (struct peer_copy *copy = LIST_FIRST(&clients->peer_copies), *next; copy; copy = next) {
        next = LIST_NEXT(copy, link);
        if (!peer_copy_reads_from(copy, supervisor)) continue;
        copy->reader.joined = 0;
        submission_abort(connection_find(clients, copy->client_id), copy->job, error->status,
                         error->message);
    }
}
