#include "daemon/worker/jobs/completion.h"

#include "daemon/worker/jobs/handles.h"

static Cld__Operand *describe_output(struct arena *arena, struct operand *output) {
    Cld__Operand *wire = ARENA_NEW(arena, Cld__Operand, 1);
    cld__operand__init(wire);
    wire->name = (char *)output->name;
    wire->type = (Cld__Type)output->type;
    wire->dims = output->shape.dims;
    wire->n_dims = output->shape.rank;
    if (output->claim) {
        wire->place_case = CLD__OPERAND__PLACE_TENSOR;
        wire->tensor = output->wire->tensor;
    } else if (output->wire || output->region.size) {
        wire->place_case = CLD__OPERAND__PLACE_REGION;
        wire->region = output->wire ? output->wire->region : &output->region;
    } else {
        wire->place_case = CLD__OPERAND__PLACE_DATA;
        wire->data = (ProtobufCBinaryData){output->size, (uint8_t *)output->host};
    }
    return wire;
}

static void describe_results(struct job *job, Cld__Completion *completion) {
    const struct profile *profile = job->commands.profile;
    if (profile) {
        completion->launches = profile->launches.items;
        completion->n_launches = profile->launches.count;
    }
    completion->verdicts = job->verdicts.items;
    completion->n_verdicts = job->verdicts.count;
    completion->n_outputs = job->operands.output_count;
    completion->outputs = ARENA_NEW(&job->arena, Cld__Operand *, completion->n_outputs);
    for (size_t i = 0; i < completion->n_outputs; i++)
        completion->outputs[i] = describe_output(&job->arena, &job->operands.outputs[i]);
}

static void send_completion(struct job *job) {
    Cld__Completion completion = CLD__COMPLETION__INIT;
    completion.handle = job->submit->handle;
    completion.status = (Cld__Status)job->error.status;
    completion.message = job->error.message;
    completion.queued_ns = job->queued_ns;
    completion.started_ns = job->started_ns;
    completion.ended_ns = monotonic_ns();
    completion.device_ns = job->device_ns;
    completion.batch_size = job->batch_size;
    completion.text = (char *)text_string(&job->text);
    if (!job->error.status) describe_results(job, &completion);
    Cld__Reply reply = CLD__REPLY__INIT;
    reply.body_case = CLD__REPLY__BODY_COMPLETION;
    reply.completion = &completion;
    worker_reply(job->jobs->worker, job->client->id, &reply,
                 job->error.status ? -1 : job->operands.overflow_fd);
}

void job_complete(struct job *job) {
    Cld__Counters *counters = &job->jobs->worker->counters;
    counters->jobs++;
    counters->queued--;
    if (job->commands.profile) profile_finish(job->commands.profile);
    if (job->client->gone) return;
    send_completion(job);
    handle_release(job->client, job->submit->handle);
}
