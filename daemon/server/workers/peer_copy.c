#include "daemon/server/workers/peer_copy.h"

#include <stdlib.h>

// The reader's two handles.
enum { TENSOR_HANDLE = 1, JOB_HANDLE };

void peer_copy_start(struct peer_copies *copies, const struct identity *client,
                     struct job_object *job, Cld__Submit *submit, uint32_t source_device) {
    struct peer_copy *copy = job->peer_copy = allocate(1, sizeof *copy);
    *copy = (struct peer_copy){identity_new(client->pool, client->account, client->weight),
                               source_device, client->id, job};
    copy->reader.supervisors = client->supervisors;
    LIST_INSERT_HEAD(copies, copy, link);

    Cld__Operand *source = submit->copy->source;
    Cld__Adopt adopt = {PROTOBUF_C_MESSAGE_INIT(&cld__adopt__descriptor), TENSOR_HANDLE, client->id,
                        source->tensor};
    identity_send(&copy->reader, source_device, ORDER(ADOPT, .adopt = &adopt), NULL, 0);
    source->tensor = TENSOR_HANDLE;
    Cld__Copy to_host = {PROTOBUF_C_MESSAGE_INIT(&cld__copy__descriptor), source};
    Cld__Submit read = {PROTOBUF_C_MESSAGE_INIT(&cld__submit__descriptor), JOB_HANDLE,
                        .priority = submit->priority, .work_case = CLD__SUBMIT__WORK_COPY,
                        .copy = &to_host};
    identity_send(&copy->reader, source_device,
                  ORDER(SUBMIT, .submit = &read, .held = job_object_is_blocked(job)), NULL, 0);
    source->place_case = CLD__OPERAND__PLACE__NOT_SET;
}

void peer_copy_resume(struct peer_copy *copy) {
    identity_send(&copy->reader, copy->source_device, ORDER(RESUME, .resume = JOB_HANDLE), NULL, 0);
}

void peer_copy_free(struct peer_copy *copy) {
    if (!copy) return;
    copy->job->peer_copy = NULL;
    identity_leave(&copy->reader);
    LIST_REMOVE(copy, link);
    free(copy);
}

struct peer_copy *peer_copies_find(const struct peer_copies *copies,
                                   const struct supervisor *supervisor, uint64_t id) {
    struct peer_copy *copy;
    LIST_FOREACH (copy, copies, link)
        if (copy->reader.id == id && peer_copy_reads_from(copy, supervisor)) break;
    return copy;
}
