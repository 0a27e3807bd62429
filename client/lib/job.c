#include "client/lib/job.h"

#include <stdlib.h>

#include "client/lib/client.h"
#include "proto/unpack.h"

cld_job *job_new(cld_client *client, void *user_data) {
    cld_job *job = malloc(sizeof *job);
    if (!job) return NULL;
    *job = (cld_job){.remote.kind = REMOTE_JOB,
                     .client = client_ref(client),
                     .arena.error = &job->error,
                     .user_data = user_data};
    arena_lend(&job->arena, &job->room);
    return job;
}

static void job_destroy(cld_job *job) {
    pool_return(job->client, &job->spill);
    mapping_unref(job->overflow);
    for (struct shared_output *output = job->shared_outputs; output; output = output->next)
        mapping_unref(output->mapping);
    message_free(job->completion);
    arena_deinit(&job->arena);
    error_deinit(&job->error);
    free(job);
}

void job_begin(cld_job *job, bool reportable) {
    job->claimed = !reportable;
    job->client->jobs.unclaimed_count += reportable;
}

static void claim(cld_job *job) {
    if (job->claimed) return;
    struct job_queue *jobs = &job->client->jobs;
    job->claimed = true;
    jobs->unclaimed_count--;
    if (job->ended) TAILQ_REMOVE(&jobs->ended, job, link);
    wake_waiters(job->client);
}

// The job may have failed because the daemon had no resources for one of its buffers. Every job
// given that buffer would fail too, so the buffers are not reused.
static void discard_buffers(cld_job *job) {
    if (job->staging) handles_release(&job->client->handles, &job->staging->remote);
    if (job->spill) handles_release(&job->client->handles, &job->spill->remote);
}

void job_end(cld_job *job) {
    cld_client *client = job->client;
    handles_release(&client->handles, &job->remote);
    if (cld_status_can_retry(job->error.status)) discard_buffers(job);
    pool_return(client, &job->staging);
    if (job->error.status != CLD_OK) pool_return(client, &job->spill);
    if (!job->claimed) TAILQ_INSERT_TAIL(&client->jobs.ended, job, link);
    job->ended = true;
    if (job->freed) job_destroy(job);
}

void job_abandon(cld_job *job) {
    connection_lost(job->client, &job->error);
    job_end(job);
}

void job_conclude(cld_job *job, int fd) {
    if (job->error.status == CLD_OK && !job->freed) results_collect(job, fd);
    job_end(job);
}

bool job_take_completion(cld_client *client, Cld__Completion **completion, int fd) {
    cld_job *job = handles_find(&client->handles, (*completion)->handle, REMOTE_JOB);
    if (!job || client->download.job) return false;
    job->completion = *completion;
    *completion = NULL;
    if (job->completion->queued_ns)
        job->device = devices_at(&client->devices, job->completion->device);
    if (job->completion->status)
        error_set(&job->error, (cld_status)job->completion->status, "%s", job->completion->message);
    if (job->error.status == CLD_OK && connection_is_remote(&client->connection))
        download_begin(job);
    else job_conclude(job, fd);
    return true;
}

void job_send_request(cld_job *job, Cld__Request *request) {
    struct error ignored = {0}; // If the request cannot be queued, the job goes on.
    if (job->remote.handle && connection_queue(job->client, request, -1, &ignored)) {
        job->awaits_signal = false;
        connection_flush(job->client);
    }
    error_deinit(&ignored);
}

static void cancel(cld_job *job) {
    Cld__Cancel message = {PROTOBUF_C_MESSAGE_INIT(&cld__cancel__descriptor), job->remote.handle};
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_CANCEL;
    request.cancel = &message;
    job_send_request(job, &request);
}

void cld_cancel(cld_job *job) {
    if (!job) return;
    client_lock(job->client);
    cancel(job);
    client_unlock(job->client);
}

void cld_job_free(cld_job *job) {
    if (!job) return;
    cld_client *client = job->client;
    client_lock(client);
    claim(job);
    if (job->awaits_signal) cancel(job);
    job->freed = true;
    size_t released = client->handles.released_count;
    if (job->ended) job_destroy(job);
    // A buffer that the pool did not keep is too much memory to leave unreleased until the next
    // request.
    if (client->handles.released_count > released) connection_send_releases(client);
    client_unlock(client);
    client_unref(client);
}

// Waiting

static bool has_ended(const cld_client *client, const void *job) {
    (void)client;
    return ((const cld_job *)job)->ended;
}

void job_await(cld_job *job) { wait_until(job->client, has_ended, job, CLD_FOREVER); }

cld_status cld_wait(cld_job *job, int64_t timeout_ms) {
    if (!job) return CLD_NO_MEMORY;
    client_lock(job->client);
    cld_status status = wait_interruptibly(job->client, has_ended, job, timeout_ms);
    if (status == CLD_OK) {
        claim(job);
        status = job->error.status;
    }
    client_unlock(job->client);
    return status;
}

static bool next_is_known(const cld_client *client, const void *unused) {
    (void)unused;
    return !TAILQ_EMPTY(&client->jobs.ended) || !client->jobs.unclaimed_count;
}

cld_job *cld_next(cld_client *client, int64_t timeout_ms) {
    if (!client) return NULL;
    client_lock(client);
    // Completions of freed jobs must be read as well, or cld_fd would stay readable.
    if (!client->jobs.unclaimed_count) connection_exchange(client);
    wait_interruptibly(client, next_is_known, NULL, timeout_ms);
    cld_job *job = TAILQ_FIRST(&client->jobs.ended);
    if (job) claim(job);
    client_unlock(client);
    return job;
}

// Accessors

cld_status cld_job_status(cld_job *job) {
    return job && !job->ended ? CLD_PENDING : error_status(ERROR_OF(job));
}

const char *cld_job_error(cld_job *job) {
    return job && !job->ended ? "" : error_message(ERROR_OF(job));
}

void *cld_job_user_data(cld_job *job) { return job ? job->user_data : NULL; }

static const Cld__Completion *completion_of(cld_job *job) {
    static const Cld__Completion none = CLD__COMPLETION__INIT;
    return job && job->ended && job->completion ? job->completion : &none;
}

const char *cld_job_text(cld_job *job) { return completion_of(job)->text; }

uint64_t cld_job_time(cld_job *job, int32_t step) {
    switch (step) {
    case CLD_TIME_QUEUED: return completion_of(job)->queued_ns;
    case CLD_TIME_STARTED: return completion_of(job)->started_ns;
    case CLD_TIME_ENDED: return completion_of(job)->ended_ns;
    default: return 0;
    }
}

const cld_device *cld_job_device(cld_job *job) { return job && job->ended ? job->device : NULL; }

uint64_t cld_job_device_time(cld_job *job) { return completion_of(job)->device_ns; }

uint32_t cld_job_batch_size(cld_job *job) { return completion_of(job)->batch_size; }
