// Asking the daemon whether it could load graphs.
#include <string.h>
#include <unistd.h>

#include "client/lib/graph.h"
#include "client/lib/submit.h"
#include "proto/types.h"

// A job has no blobs, so a constant that lies in one is read back into the message.
static Cld__Constant *inline_constant(struct arena *arena, const cld_graph *graph,
                                      Cld__Constant *constant) {
    if (!constant->blob) return constant;
    size_t size = 0;
    tensor_bytes(constant->type, constant->n_dims, constant->dims, &size);
    if (constant->packed) size = packed_bytes(constant->type, size);
    Cld__Constant *copy = ARENA_COPY(arena, constant, 1);
    uint8_t *bytes = ARENA_NEW(arena, uint8_t, size);
    if (!copy || !bytes) return NULL;
    if (pread(graph->blob.fd, bytes, size, (off_t)constant->offset) != (ssize_t)size)
        error_from_system(arena->error, "read a constant");
    copy->data = (ProtobufCBinaryData){size, bytes};
    copy->blob = copy->offset = 0;
    return copy;
}

// A graph that has failed already keeps its own error as its verdict, and is sent empty.
static Cld__Graph *describe_graph(struct submission *submission, cld_graph *graph,
                                  cld_verdict *verdict) {
    static Cld__Graph empty = CLD__GRAPH__INIT;
    struct arena *arena = &submission->operands.arena;
    *verdict = (cld_verdict){sizeof *verdict, cld_graph_status(graph),
                             arena_text(&submission->job->arena, cld_graph_error(graph))};
    if (graph_is_ok(graph) && graph->current->outer)
        *verdict = (cld_verdict){sizeof *verdict, CLD_INVALID, "a block was never ended"};
    if (!graph || verdict->status != CLD_OK) return &empty;

    Cld__Graph *message = ARENA_COPY(arena, &graph->message, 1);
    if (!message) return NULL;
    message->constants = ARENA_NEW(arena, Cld__Constant *, message->n_constants);
    for (size_t i = 0; message->constants && i < message->n_constants; i++)
        message->constants[i] = inline_constant(arena, graph, graph->message.constants[i]);
    return message;
}

static void describe_graphs(struct submission *submission, size_t count, cld_graph *const *graphs) {
    cld_job *job = submission->job;
    size_t blob_bytes = 0;
    for (size_t i = 0; i < count; i++) blob_bytes += graphs[i] ? graphs[i]->blob.size : 0;
    if (blob_bytes > FRAME_MAX_SIZE / 2) {
        error_set(&job->error, CLD_OVER_QUOTA,
                  "graphs to check may have %d MiB of constants: make inputs of their weights",
                  FRAME_MAX_SIZE / 2 >> 20);
        return;
    }
    Cld__Check *check = submission->message.check;
    check->graphs = ARENA_NEW(&submission->operands.arena, Cld__Graph *, count);
    job->verdicts = ARENA_NEW(&job->arena, cld_verdict, count);
    check->n_graphs = job->verdict_count = count;
    for (size_t i = 0; i < count && job->error.status == CLD_OK; i++)
        check->graphs[i] = describe_graph(submission, graphs[i], &job->verdicts[i]);
}

cld_job *cld_check(cld_client *client, size_t count, cld_graph *const *graphs,
                   const cld_job_options *options) {
    struct submission submission;
    if (!client || !submission_begin(&submission, client, options)) return NULL;
    Cld__Check check = CLD__CHECK__INIT;
    submission.message.work_case = CLD__SUBMIT__WORK_CHECK;
    submission.message.check = &check;
    submission.device_field = &check.device;
    if (count && !graphs) error_set(&submission.job->error, CLD_INVALID, "the graphs are NULL");
    else describe_graphs(&submission, count, graphs);
    return submission_finish(&submission);
}

const cld_verdict *cld_job_verdict(cld_job *job, size_t index) {
    return cld_job_status(job) == CLD_OK && index < job->verdict_count ? &job->verdicts[index]
                                                                       : NULL;
}
