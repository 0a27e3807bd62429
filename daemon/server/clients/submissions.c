#include "daemon/server/clients/submissions.h"

#include <stdlib.h>

#include "daemon/server/clients/job_resolver.h"
#include "daemon/server/io/descriptors.h"
#include "daemon/server/workers/peer_copy.h"
#include "proto/unpack.h"

// Waits

static void add_wait(struct object *job, struct object *predecessor) {
    struct wait *wait = &job->job.waits[job->job.wait_count++];
    wait->job = job;
    LIST_INSERT_HEAD(&predecessor->job.successors, wait, siblings);
    job->job.waits_left++;
}

static void end_wait(struct wait *wait) {
    LIST_REMOVE(wait, siblings);
    wait->job->job.waits_left--;
    wait->over = true;
}

static void open_gate(struct connection *connection, struct object *job) {
    connection->closed_gates -= job->job.closed;
    job->job.waits_left -= job->job.closed;
    job->job.closed = false;
}

static void end_all_waits(struct connection *connection, struct object *job) {
    open_gate(connection, job);
    for (size_t i = 0; i < job->job.wait_count; i++)
        if (!job->job.waits[i].over) end_wait(&job->job.waits[i]);
    free(job->job.waits);
    job->job.waits = NULL;
    job->job.wait_count = 0;
}

// However long the chain, the message names its first failure, once.
static bool inherit_failure(struct object *job, const struct object *predecessor,
                            struct error *error) {
    job->job.inherits_failure = true;
    const char *preface =
        predecessor->job.inherits_failure ? "" : "a job that it waited for did not succeed: ";
    return error_set(error, CLD_CANCELLED, "%s%s", preface, predecessor->message);
}

static bool wait_for_predecessors(struct connection *connection, struct object *job,
                                  const Cld__Submit *submit, struct error *error) {
    if (submit->n_after > MAX_PREDECESSORS)
        return error_set(error, CLD_INVALID, "a job can wait for %d others, not for %zu",
                         MAX_PREDECESSORS, submit->n_after);
    if (submit->n_after) job->job.waits = allocate(submit->n_after, sizeof *job->job.waits);
    for (size_t i = 0; i < submit->n_after; i++) {
        struct object *predecessor =
            objects_find(&connection->objects, OBJECT_JOB, submit->after[i], error);
        if (!predecessor) return false;
        if (predecessor == job) return error_set(error, CLD_INVALID, "a job waits for itself");
        if (predecessor->status != CLD_OK) return inherit_failure(job, predecessor, error);
        if (predecessor->unanswered) add_wait(job, predecessor);
    }
    return true;
}

static void tell_successors(struct connection *connection, struct object *job) {
    for (struct wait *wait; (wait = LIST_FIRST(&job->job.successors));) {
        struct object *successor = wait->job;
        end_wait(wait);
        if (job->status != CLD_OK) {
            struct error error = {0};
            inherit_failure(successor, job, &error);
            submission_abort(connection, successor, error.status, error.message);
        } else if (successor->job.waits_left == 0 && successor->job.ferry) {
            ferry_resume(successor->job.ferry);
        } else if (successor->job.waits_left == 0) {
            connection_order(connection, successor->device,
                             ORDER(RESUME, .resume = successor->handle), NULL, 0);
        }
    }
}

// Starting and stopping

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

static bool resolve(struct connection *connection, struct object *job, const Cld__Submit *submit,
                    uint32_t *source_device, bool *suspect, struct error *error) {
    if (!operands_resolve(connection, job, submit, source_device, error)) return false;
    *suspect = !connection->identity.own &&
               suspects_include(&connection->server->suspects, job->program.source,
                                connection->identity.account, error);
    return !error->status;
}

static void send_job(struct connection *connection, struct object *job, Cld__Submit *submit,
                     bool suspect) {
    struct supervisor *supervisor = identity_supervisor(&connection->identity, job->device);
    bool held = job->job.waits_left || job->job.ferry;
    connection_order(connection, job->device,
                     ORDER(SUBMIT, .submit = submit, .held = held, .suspect = suspect), NULL, 0);
    supervisor_expect(supervisor);
    supervisor->jobs++;
    job->job.sent = true;
}

void submission_start(struct connection *connection, struct object *job, Cld__Submit *taken) {
    Cld__Submit *submit = job->job.submit = taken;
    bool suspect;
    struct account *account = connection->identity.account;
    struct error error = {0};
    uint32_t source_device;
    // A client that says nothing of priorities must still be able to work.
    if (submit->priority == CLD__PRIORITY__PRIORITY_NORMAL &&
        account->policy.highest_priority == CLD_PRIORITY_LOW)
        submit->priority = CLD__PRIORITY__PRIORITY_LOW;
    job->job.arrival_ms = uv_now(&connection->server->loop);
    job->slot = charge_new(account, RESOURCE_JOBS, 1, NULL, &error);
    job->memory = charge_new(account, RESOURCE_HOST_MEMORY, job->request_bytes, NULL, &error);
    if (!footprint_admit(connection, job->request_bytes, true, "the job", &error) ||
        !connection_takes_more(connection, &error) ||
        !check_priority(account, submit->priority, &error) ||
        !resolve(connection, job, submit, &source_device, &suspect, &error) ||
        !wait_for_predecessors(connection, job, submit, &error)) {
        submission_fail(connection, job, &error);
        return;
    }
    job->job.closed = submit->work_case == CLD__SUBMIT__WORK_GATE;
    job->job.waits_left += job->job.closed;
    connection->closed_gates += job->job.closed;
    if (source_device != job->device)
        job->job.ferry = ferry_new(connection, job, submit, source_device, job->job.waits_left);
    send_job(connection, job, submit, suspect);
    // A private worker most likely dies of its client's own kernel, and would do so again.
    if (!connection->identity.own && operands_allow_retry(job, submit)) return;
    job->job.submit = NULL;
    message_free(submit);
}

void submission_signal(struct connection *connection, struct object *job) {
    if (!job->job.closed) return;
    open_gate(connection, job);
    if (!job->job.waits_left)
        connection_order(connection, job->device, ORDER(RESUME, .resume = job->handle), NULL, 0);
}

void submissions_cancel_gates(struct connection *connection) {
    struct object *object;
    TAILQ_FOREACH (object, &connection->objects.unanswered, unanswered_order)
        if (object->job.closed)
            submission_abort(connection, object, CLD_DISCONNECTED, "the daemon is stopping");
}

void submission_abort(struct connection *connection, struct object *job, cld_status status,
                      const char *message) {
    if (job->job.aborted) return;
    job->job.aborted = true;
    end_all_waits(connection, job);
    Cld__Abort abort = CLD__ABORT__INIT;
    abort.job = job->handle;
    abort.status = (Cld__Status)status;
    abort.message = (char *)message;
    connection_order(connection, job->device, ORDER(ABORT, .abort = &abort), NULL, 0);
    ferry_free(job->job.ferry);
}

// Ending

static void leave_device(struct connection *connection, struct object *job) {
    identity_supervisor(&connection->identity, job->device)->jobs -= job->job.sent;
    job->job.sent = false;
    ferry_free(job->job.ferry);
}

void submissions_abandon(struct connection *connection) {
    struct object *object;
    TAILQ_FOREACH (object, &connection->objects.unanswered, unanswered_order)
        leave_device(connection, object);
}

static void finish(struct connection *connection, struct object *job,
                   const Cld__Completion *completion) {
    cld_status status = (cld_status)completion->status;
    connection->completed++;
    connection->identity.account->completed++;
    if (status == CLD_OK && completion->started_ns && !connection->identity.own)
        suspects_acquit(&connection->server->suspects, job->program.source);
    if (status != CLD_OK) {
        connection->identity.account->failed++;
        FEED_CLIENT(connection, "job.failed", {"status", status_word(status)},
                    {"message", completion->message});
        objects_fail(&connection->objects, job, status, completion->message);
    }
    leave_device(connection, job);
    end_all_waits(connection, job);
    tell_successors(connection, job);
    objects_take_answer(&connection->objects, job);
}

static bool send_completion(struct connection *connection, const struct object *job,
                            Cld__Completion *completion, const struct frame *frame,
                            struct error *error) {
    size_t fd_count = MIN(frame->fd_count, 1);
    bool must_keep_fd = fd_count && (connection->remote || endpoint_backlog(connection->endpoint));
    if (must_keep_fd && !footprint_admit_descriptors(&connection->server->accounts,
                                                     connection->identity.account, 1, error))
        return false;
    if (connection->remote) return downloads_add(connection, job, completion, frame, error);
    return (!(fd_count && descriptor_is_reserved(frame->fds[0])) &&
            connection_reply(connection,
                             REPLY(job->request_id, COMPLETION, .completion = completion),
                             frame->fds, fd_count)) ||
           error_set(error, CLD_BUSY, "the daemon is out of descriptors");
}

void submission_fail(struct connection *connection, struct object *job, struct error *error) {
    Cld__Completion completion = CLD__COMPLETION__INIT;
    completion.handle = job->handle;
    completion.status = (Cld__Status)error->status;
    completion.message = error->message;
    send_completion(connection, job, &completion, &(struct frame){0}, &(struct error){0});
    finish(connection, job, &completion);
}

// What is left of its deadline. False if that is nothing.
static bool shorten_deadline(const struct object *job, Cld__Submit *submit, uv_loop_t *loop) {
    uint64_t spent_us = 1000 * (uv_now(loop) - job->job.arrival_ms);
    if (submit->deadline_us && submit->deadline_us <= spent_us) return false;
    if (submit->deadline_us) submit->deadline_us -= spent_us;
    return true;
}

void submission_lose(struct connection *connection, struct object *job, struct error *error) {
    Cld__Submit *submit = job->job.submit;
    job->job.submit = NULL;
    if (!connection->identity.own) {
        suspects_add(&connection->server->suspects, job->program.source);
        connection->identity.account->has_lost_jobs = true;
    }
    leave_device(connection, job);
    uint32_t source_device;
    bool suspect;
    if (submit && !job->job.aborted && shorten_deadline(job, submit, &connection->server->loop) &&
        resolve(connection, job, submit, &source_device, &suspect, &(struct error){0}))
        send_job(connection, job, submit, suspect);
    else submission_fail(connection, job, error);
    message_free(submit);
}

void submission_complete(struct connection *connection, struct object *job,
                         Cld__Completion *completion, const struct frame *frame) {
    completion->device = job->device;
    struct error error = {0};
    if (frame->size > FRAME_MAX_SIZE)
        error_set(&error, CLD_OVER_QUOTA, "the job's result does not fit in a frame");
    else send_completion(connection, job, completion, frame, &error);
    if (error.status == CLD_OK) finish(connection, job, completion);
    else submission_fail(connection, job, &error);
}
