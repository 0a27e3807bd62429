#include "daemon/server/clients/submissions.h"

#include <string.h>

#include "daemon/server/clients/job_resolver.h"
#include "daemon/server/io/descriptors.h"
#include "proto/unpack.h"

// Waiting for predecessors and Signals

static void close_gate(struct connection *connection, struct job_object *job) {
    job->awaits_signal = true;
    connection->closed_gates++;
}

static void open_gate(struct connection *connection, struct job_object *job) {
    if (job->awaits_signal) connection->closed_gates--;
    job->awaits_signal = false;
}

static void stop_waiting(struct connection *connection, struct job_object *job) {
    open_gate(connection, job);
    job_object_drop_dependencies(job);
}

// A job with a peer copy is resumed by the source that the copy supplies.
static void resume_unless_blocked(struct connection *connection, struct job_object *job) {
    if (job_object_is_blocked(job)) return;
    if (job->peer_copy) peer_copy_resume(job->peer_copy);
    else
        connection_order(connection, job->head.device, ORDER(RESUME, .resume = job->head.handle),
                         NULL, 0);
}

// `message` is the predecessor's. However long a chain of jobs, it names the first failure, once.
static bool inherit_failure(const char *message, struct error *error) {
    static const char preface[] = "a job that it waited for did not succeed: ";
    bool has_preface = !strncmp(message, preface, strlen(preface));
    return error_set(error, CLD_CANCELLED, "%s%s", has_preface ? "" : preface, message);
}

static bool wait_for_predecessors(struct connection *connection, struct job_object *job,
                                  const Cld__Submit *submit, struct error *error) {
    if (submit->n_after > MAX_PREDECESSORS)
        return error_set(error, CLD_INVALID, "a job can wait for %d others, not for %zu",
                         MAX_PREDECESSORS, submit->n_after);
    if (submit->n_after) job->dependencies = allocate(submit->n_after, sizeof *job->dependencies);
    for (size_t i = 0; i < submit->n_after; i++) {
        struct job_object *predecessor =
            as_job(handles_find(&connection->handles, OBJECT_JOB, submit->after[i], error));
        if (!predecessor) return false;
        if (predecessor == job) return error_set(error, CLD_INVALID, "a job waits for itself");
        if (predecessor->head.status != CLD_OK)
            return inherit_failure(predecessor->head.message, error);
        if (predecessor->head.state == OBJECT_PENDING) job_object_depend_on(job, predecessor);
    }
    return true;
}

static void wake_dependents(struct connection *connection, struct job_object *job,
                            const Cld__Completion *completion) {
    for (struct job_object *dependent; (dependent = job_object_take_dependent(job));) {
        if (completion->status == CLD__STATUS__STATUS_OK) {
            resume_unless_blocked(connection, dependent);
        } else {
            struct error error = {0};
            inherit_failure(completion->message, &error);
            submission_abort(connection, dependent, error.status, error.message);
        }
    }
}

void submission_signal(struct connection *connection, struct job_object *job) {
    if (!job->awaits_signal) return;
    open_gate(connection, job);
    resume_unless_blocked(connection, job);
}

// Ending

void submission_abort(struct connection *connection, struct job_object *job, cld_status status,
                      const char *message) {
    if (job->submission != SUBMISSION_SENT) return;
    job->submission = SUBMISSION_ABORTED;
    stop_waiting(connection, job);
    Cld__Abort abort = CLD__ABORT__INIT;
    abort.job = job->head.handle;
    abort.status = (Cld__Status)status;
    abort.message = (char *)message;
    connection_order(connection, job->head.device, ORDER(ABORT, .abort = &abort), NULL, 0);
    peer_copy_free(job->peer_copy);
}

void submissions_abort_gates(struct connection *connection) {
    struct object *object;
    TAILQ_FOREACH (object, &connection->handles.pending, pending_link) {
        struct job_object *job = as_job(object);
        if (job && job->awaits_signal)
            submission_abort(connection, job, CLD_DISCONNECTED, "the daemon is stopping");
    }
}

static void count_completion(struct connection *connection, const struct job_object *job,
                             const Cld__Completion *completion) {
    cld_status status = (cld_status)completion->status;
    connection->completed++;
    connection->identity.account->completed++;
    if (status != CLD_OK) {
        connection->identity.account->failed++;
        FEED_CLIENT(connection, "job.failed", {"status", status_word(status)},
                    {"message", completion->message});
    } else if (completion->started_ns && !connection->private_workers) {
        quarantine_note_success(&connection->clients->workers->quarantine, job->program);
    }
}

// For a job whose Completion has gone to the client. May free the job.
static void finish(struct connection *connection, struct job_object *job,
                   const Cld__Completion *completion) {
    cld_status status = (cld_status)completion->status;
    count_completion(connection, job, completion);
    connection_detach_job(connection, job);
    stop_waiting(connection, job);
    wake_dependents(connection, job, completion);
    if (status == CLD_OK) handles_succeed(&connection->handles, &job->head);
    else handles_fail(&connection->handles, &job->head, status, completion->message);
}

static bool send_completion(struct connection *connection, const struct job_object *job,
                            Cld__Completion *completion, const struct frame *frame,
                            struct error *error) {
    size_t fd_count = MIN(frame->fd_count, 1);
    bool must_keep_fd = fd_count && (connection->remote || endpoint_backlog(connection->endpoint));
    if (must_keep_fd && !connection_admit_descriptors(connection, 1, error)) return false;
    if (connection->remote)
        return downloads_add(&connection->remote->downloads, connection->identity.account, job,
                             completion, frame, error);
    return (!(fd_count && descriptor_is_reserved(frame->fds[0])) &&
            connection_reply(connection,
                             REPLY(job->head.request_id, COMPLETION, .completion = completion),
                             frame->fds, fd_count)) ||
           error_set(error, CLD_BUSY, "the daemon is out of descriptors");
}

void submission_fail(struct connection *connection, struct job_object *job, struct error *error) {
    Cld__Completion completion = CLD__COMPLETION__INIT;
    completion.handle = job->head.handle;
    completion.status = (Cld__Status)error->status;
    completion.message = error->message;
    send_completion(connection, job, &completion, &(struct frame){0}, &(struct error){0});
    finish(connection, job, &completion);
}

void submission_complete(struct connection *connection, struct job_object *job,
                         Cld__Completion *completion, const struct frame *frame) {
    completion->device = job->head.device;
    struct error error = {0};
    if (frame->size > FRAME_MAX_SIZE)
        error_set(&error, CLD_OVER_QUOTA, "the job's result does not fit in a frame");
    else send_completion(connection, job, completion, frame, &error);
    if (error.status == CLD_OK) finish(connection, job, completion);
    else submission_fail(connection, job, &error);
}

// Starting

static bool check_priority(const struct account *account, Cld__Priority priority,
                           struct error *error) {
    static const struct {
        int rank;
        const char *name;
    } classes[] = {[CLD_PRIORITY_LOW] = {0, "low"},
                   [CLD_PRIORITY_NORMAL] = {1, "normal"},
                   [CLD_PRIORITY_HIGH] = {2, "high"}};
    int32_t highest = account->policy.highest_priority;
    return classes[priority].rank <= classes[highest].rank ||
           error_set(error, CLD_DENIED, "the job needs the priority %s, and highest_priority is %s",
                     classes[priority].name, classes[highest].name);
}

// Sets `suspect` if the job must have the device to itself. False if the job is refused.
static bool check_quarantine(const struct connection *connection, const struct job_object *job,
                             bool *suspect, struct error *error) {
    *suspect = !connection->private_workers &&
               quarantine_applies(&connection->clients->workers->quarantine, job->program,
                                  connection->identity.account, error);
    return !error->status;
}

static void send_job(struct connection *connection, struct job_object *job, Cld__Submit *submit,
                     bool suspect) {
    bool held = job_object_is_blocked(job) || job->peer_copy;
    connection_order(connection, job->head.device,
                     ORDER(SUBMIT, .submit = submit, .held = held, .suspect = suspect), NULL, 0);
    supervisor_add_job(&connection->identity.supervisors[job->head.device]);
    job->submission = SUBMISSION_SENT;
}

void submission_start(struct connection *connection, struct job_object *job, Cld__Submit *taken) {
    Cld__Submit *submit = job->submit = taken;
    struct account *account = connection->identity.account;
    struct error error = {0};
    struct job_resolution resolution;
    bool suspect;
    // A client that leaves the priority at its default must be able to work under any policy.
    if (submit->priority == CLD__PRIORITY__PRIORITY_NORMAL &&
        account->policy.highest_priority == CLD_PRIORITY_LOW)
        submit->priority = CLD__PRIORITY__PRIORITY_LOW;
    job->arrival_ms = uv_now(connection->clients->loop);
    job->head.slot = charge_new(account, RESOURCE_JOBS, 1, NULL, &error);
    job->head.memory =
        charge_new(account, RESOURCE_HOST_MEMORY, job->head.request_bytes, NULL, &error);
    if (!connection_admit_memory(connection, job->head.request_bytes, true, "the job", &error) ||
        !connection_admit_work(connection, &error) ||
        !check_priority(account, submit->priority, &error) ||
        !job_resolve(connection, job, submit, &resolution, &error) ||
        !check_quarantine(connection, job, &suspect, &error) ||
        !wait_for_predecessors(connection, job, submit, &error)) {
        submission_fail(connection, job, &error);
        return;
    }
    if (submit->work_case == CLD__SUBMIT__WORK_GATE) close_gate(connection, job);
    if (resolution.source_device != job->head.device)
        peer_copy_start(&connection->clients->peer_copies, &connection->identity, job, submit,
                        resolution.source_device);
    send_job(connection, job, submit, suspect);
    // The Submit is kept for a retry, but not for a private worker. That worker most likely dies of
    // its client's own kernel, and would do so again.
    if (!connection->private_workers && job_is_repeatable(submit, &resolution)) return;
    job->submit = NULL;
    message_free(submit);
}

// Retrying

// Takes the time since the job arrived off its deadline. False if no time is left.
static bool shorten_deadline(const struct job_object *job, Cld__Submit *submit, uv_loop_t *loop) {
    uint64_t spent_us = 1000 * (uv_now(loop) - job->arrival_ms);
    if (submit->deadline_us && submit->deadline_us <= spent_us) return false;
    if (submit->deadline_us) submit->deadline_us -= spent_us;
    return true;
}

static bool send_again(struct connection *connection, struct job_object *job, Cld__Submit *submit) {
    struct error ignored = {0};
    bool suspect;
    if (!shorten_deadline(job, submit, connection->clients->loop) ||
        !job_resolve(connection, job, submit, &(struct job_resolution){0}, &ignored) ||
        !check_quarantine(connection, job, &suspect, &ignored))
        return false;
    send_job(connection, job, submit, suspect);
    return true;
}

void submission_retry_or_fail(struct connection *connection, struct job_object *job,
                              struct error *error) {
    Cld__Submit *submit = job->submit;
    bool may_retry = submit && job->submission != SUBMISSION_ABORTED;
    job->submit = NULL;
    if (!connection->private_workers)
        quarantine_note_loss(&connection->clients->workers->quarantine, job->program,
                             connection->identity.account);
    connection_detach_job(connection, job);
    if (!may_retry || !send_again(connection, job, submit)) submission_fail(connection, job, error);
    message_free(submit);
}
