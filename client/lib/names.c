// Publishing and unpublishing names. Each call returns its outcome as a job that has ended.
#include "client/lib/client.h"
#include "client/lib/owner.h"
#include "client/lib/program.h"
#include "client/lib/tensor.h"
#include "proto/unpack.h"

// Takes the client's lock, which `finish` releases.
static cld_job *begin(cld_job *job, const char *name, char **field) {
    if (!job) return NULL;
    *field = arena_text(&job->arena, name);
    client_lock(job->client);
    if (job->error.status == CLD_OK) connection_open(job->client, &job->error);
    return job;
}

static cld_job *finish(cld_job *job, Cld__Request *request) {
    if (job->error.status == CLD_OK && connection_queue(job->client, request, -1, &job->error))
        message_free(question_await(job->client, &cld__outcome__descriptor, &job->error));
    job_begin(job, false);
    job_end(job);
    client_unlock(job->client);
    return job;
}

static cld_job *publish(cld_job *job, Cld__Publish *message, const struct remote *object,
                        int32_t access) {
    if (access < CLD_ACCESS_PRIVATE || access > CLD_ACCESS_WRITE)
        error_set(&job->error, CLD_INVALID, "%d is no kind of access", access);
    message->handle = object->handle;
    message->access = (Cld__Access)access;
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_PUBLISH;
    request.publish = message;
    return finish(job, &request);
}

cld_job *cld_publish_program(cld_program *program, const char *name, int32_t access) {
    Cld__Publish message = CLD__PUBLISH__INIT;
    cld_job *job = program ? begin(job_new(program->client, NULL), name, &message.name) : NULL;
    if (!job) return NULL;
    if (error_inherit(&job->error, &program->error) && job->error.status == CLD_OK)
        program_open(program, &job->error);
    return publish(job, &message, &program->remote, access);
}

cld_job *cld_publish_tensor(cld_tensor *tensor, const char *name, int32_t access) {
    Cld__Publish message = CLD__PUBLISH__INIT;
    cld_job *job = tensor ? begin(job_new(tensor->client, NULL), name, &message.name) : NULL;
    if (!job) return NULL;
    if (error_inherit(&job->error, &tensor->error) && !tensor->remote.handle)
        error_set(&job->error, CLD_DISCONNECTED, TENSOR_LOST);
    return publish(job, &message, &tensor->remote, access);
}

cld_job *cld_unpublish(cld_client *client, const char *name) {
    return cld_unpublish_of(client, NULL, name);
}

cld_job *cld_unpublish_of(cld_client *client, const char *owner, const char *name) {
    Cld__Unpublish message = CLD__UNPUBLISH__INIT;
    cld_job *job = client ? job_new(client, NULL) : NULL;
    if (!job) return NULL;
    message.owner = owner_parse(&job->arena, client, owner);
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_UNPUBLISH;
    request.unpublish = &message;
    return finish(begin(job, name, &message.name), &request);
}
