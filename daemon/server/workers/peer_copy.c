#include "daemon/server/workers/peer_copy.h"

#include <stdlib.h>

#include "daemon/server/clients/submissions.h"

enum { TENSOR_HANDLE = 1, JOB_HANDLE };

struct ferry *ferry_new(struct connection *connection, struct object *job, Cld__Submit *submit,
                        uint32_t device, bool held) {
    struct ferry *ferry = allocate(1, sizeof *ferry);
    const struct identity *client = &connection->identity;
    *ferry = (struct ferry){identity_new(connection->server, client->account, client->weight),
                            connection, job, device};
    ferry->identity.own = client->own;
    LIST_INSERT_HEAD(&connection->server->ferries, ferry, link);

    Cld__Operand *source = submit->copy->source;
    Cld__Adopt adopt = {PROTOBUF_C_MESSAGE_INIT(&cld__adopt__descriptor), TENSOR_HANDLE, client->id,
                        source->tensor};
    order_send(&ferry->identity, device, ORDER(ADOPT, .adopt = &adopt), NULL, 0);
    source->tensor = TENSOR_HANDLE;
    Cld__Copy copy = {PROTOBUF_C_MESSAGE_INIT(&cld__copy__descriptor), source};
    Cld__Submit read = {PROTOBUF_C_MESSAGE_INIT(&cld__submit__descriptor), JOB_HANDLE,
                        .priority = submit->priority, .work_case = CLD__SUBMIT__WORK_COPY,
                        .copy = &copy};
    order_send(&ferry->identity, device, ORDER(SUBMIT, .submit = &read, .held = held), NULL, 0);
    source->place_case = CLD__OPERAND__PLACE__NOT_SET;
    return ferry;
}

void ferry_resume(struct ferry *ferry) {
    order_send(&ferry->identity, ferry->device, ORDER(RESUME, .resume = JOB_HANDLE), NULL, 0);
}

void ferry_free(struct ferry *ferry) {
    if (!ferry) return;
    ferry->job->job.ferry = NULL;
    identity_leave(&ferry->identity);
    LIST_REMOVE(ferry, link);
    free(ferry);
}

static bool supply(const struct ferry *ferry, Cld__Operand *source, const struct frame *frame) {
    Cld__Supply message = {PROTOBUF_C_MESSAGE_INIT(&cld__supply__descriptor), ferry->job->handle,
                           source};
    return connection_order(ferry->connection, ferry->job->device,
                            ORDER(SUPPLY, .supply = &message), frame->fds, frame->fd_count);
}

static bool reads_from(const struct ferry *ferry, const struct supervisor *supervisor) {
    return identity_supervisor(&ferry->identity, ferry->device) == supervisor;
}

void ferries_complete(struct server *server, const struct supervisor *supervisor,
                      const Cld__Notice *notice, const struct frame *frame) {
    if (!notice->reply || notice->reply->body_case != CLD__REPLY__BODY_COMPLETION) return;
    const Cld__Completion *completion = notice->reply->completion;
    struct ferry *ferry;
    LIST_FOREACH (ferry, &server->ferries, link)
        if (ferry->identity.id == notice->client && reads_from(ferry, supervisor)) break;
    if (!ferry || (!completion->status && !completion->n_outputs)) return;
    if (completion->status)
        submission_abort(ferry->connection, ferry->job, (cld_status)completion->status,
                         completion->message);
    else if (!supply(ferry, completion->outputs[0], frame))
        submission_abort(ferry->connection, ferry->job, CLD_BUSY,
                         "the daemon is out of descriptors");
    else ferry_free(ferry);
}

void ferries_fail(struct server *server, const struct supervisor *supervisor,
                  const struct error *error) {
    for (struct ferry *ferry = LIST_FIRST(&server->ferries), *next; ferry; ferry = next) {
        next = LIST_NEXT(ferry, link);
        if (!reads_from(ferry, supervisor)) continue;
        ferry->identity.known_to = 0;
        submission_abort(ferry->connection, ferry->job, error->status, error->message);
    }
}
