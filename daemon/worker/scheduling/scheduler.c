#include "daemon/worker/scheduling/scheduler.h"

#include "daemon/worker/core/sandbox.h"
#include "daemon/worker/execution/slicing.h"
#include "daemon/worker/jobs/outputs.h"
#include "daemon/worker/jobs/references.h"
#include "daemon/worker/scheduling/batch_former.h"
#include "daemon/worker/scheduling/stream_choice.h"

void scheduler_init(struct scheduler *scheduler, struct jobs *jobs, struct programs *programs,
                    struct client_list *clients) {
    scheduler->worker = jobs->worker;
    run_queues_init(&scheduler->queues, time_limits_of(jobs->worker));
    scheduler->admission = (struct admission){&scheduler->queues, programs, clients};
    tensor_locks_init(&scheduler->locks, &scheduler->admission);
    grants_init(&scheduler->grants, &programs->side_stream->reservations,
                &scheduler->queues.fairness, jobs);
    scheduler->streams = streams_new(jobs->worker);
}

void scheduler_deinit(struct scheduler *scheduler) { streams_free(scheduler->streams); }

// A slice's owner is its job, or the first member of its batch.

// The jobs that a slice works for. They pay for it in equal parts, as a batch's slots are equal.
struct slice_users {
    struct commands *commands;
    struct job *const *jobs;
    size_t count;
};

static struct slice_users users_of(struct job *const *owner) {
    struct batch *batch = (*owner)->scheduling.batch;
    return batch ? (struct slice_users){&batch->commands, batch->members, batch->count}
                 : (struct slice_users){&(*owner)->commands, owner, 1};
}

// Opens a slice and fills it. False if that was the last slice of the commands.
static bool fill_slice(struct scheduler *scheduler, struct job *owner, int stream) {
    struct slice_users users = users_of(&owner);
    for (size_t i = 0; i < users.count; i++)
        fairness_start_slice(&scheduler->queues.fairness, &run_queue_of(users.jobs[i])->entity);
    if (owner->scheduling.class == CLASS_HIGH) device_note_urgent_job(scheduler->worker->device);
    users.commands->bindings.stream = stream;
    users.commands->slices++;
    struct slice *slice = streams_open_slice(scheduler->streams, stream, owner);
    return commands_enqueue_slice(users.commands, scheduler->queues.limits.slice, &slice->forecast);
}

// The server must know of a suspect job before the job can bring the worker down. `job` is NULL
// when its slice has ended.
static void announce_suspect(struct worker *worker, const struct job *job) {
    worker->suspect.program = job ? &job->program->digest : NULL;
    worker->suspect.account = job ? job->client->account->id : 0;
    worker_heartbeat(worker);
    if (job) channel_flush(&worker->link);
}

static void finish_slice(struct scheduler *scheduler, const struct slice *slice, uint64_t now) {
    struct job *owner = slice->owner;
    struct slice_users users = users_of(&owner);
    uint64_t part = slice->device_ns / users.count;
    for (size_t i = 0; i < users.count; i++) {
        job_add_time(users.jobs[i], part);
        fairness_end_slice(&scheduler->queues.fairness, &run_queue_of(users.jobs[i])->entity, part,
                           now);
    }
    estimates_correct(&slice->forecast, (double)slice->device_ns * 1e-9, now);
    if (users.commands->latency_ns)
        *users.commands->latency_ns = slice->ended_ns - slice->enqueued_ns;
    if (job_prints(owner)) sandbox_collect_output(&owner->text);
    if (owner->order->suspect) announce_suspect(scheduler->worker, NULL);
    users.commands->slices--;
    job_wake(owner);
}

void scheduler_collect(struct scheduler *scheduler) {
    for (const struct slice *slice; (slice = streams_collect(scheduler->streams));)
        finish_slice(scheduler, slice, monotonic_ns());
    grants_collect(&scheduler->grants, monotonic_ns());
}

// Feeding

static void feed_batch(struct scheduler *scheduler, struct batch *batch, int stream) {
    commands_choose_way(&batch->commands, false);
    if (!fill_slice(scheduler, batch->members[0], stream)) batch_drain(batch);
    streams_close_slice(scheduler->streams, stream, WAITER_STREAM);
}

static void start_stage(struct job *job) {
    job_enter(job, JOB_RUNNING);
    batch_window_remove(job);
    job->kind->bind(job);
    job->batch_size = 1;
    if (!job->started_ns) job->started_ns = monotonic_ns();
}

// A job gives up its locks as soon as its last command is enqueued, since all jobs with tensors
// share one stream, which keeps their order. Two sorts of job keep their locks to the end: a job
// that updates a tensor and may yet meet a bad index, and a job with a mapped tensor, since a
// driver may read host memory out of order.
static void end_enqueuing(struct scheduler *scheduler, struct job *job) {
    bool is_last = !job->plan || job->plan->stage.is_last;
    run_queue_remove(&scheduler->queues, job, is_last ? JOB_DRAINING : JOB_BETWEEN_STAGES);
    if (!is_last || outputs_await_checks(job)) return;
    outputs_commit(job);
    if (!job_has_mapped_tensor(job)) tensor_locks_release(&scheduler->locks, job);
}

static bool is_quick(const struct job *job) {
    enum { QUICK_NS = 500000 };
    if (job->kind->is_quick) return job->kind->is_quick(job);
    const uint64_t *latency_ns = job->commands.latency_ns;
    return latency_ns && *latency_ns && *latency_ns <= QUICK_NS;
}

static void feed_job(struct scheduler *scheduler, struct job *job, int stream) {
    bool is_alone =
        scheduler->worker->counters.queued == 1 && !streams_owner(scheduler->streams, stream, 0);
    if (job->order->suspect) announce_suspect(scheduler->worker, job);
    if (job->state == JOB_READY) start_stage(job);
    commands_choose_way(&job->commands, is_alone && !job->error.status);
    bool is_direct = job->commands.bindings.way == ON_THIS_THREAD;
    bool has_more = fill_slice(scheduler, job, stream);
    if (!has_more) end_enqueuing(scheduler, job);
    bool waits = is_alone && !has_more && is_quick(job);
    streams_close_slice(scheduler->streams, stream,
                        is_direct ? WAITER_NONE
                        : waits   ? WAITER_CALLER
                                  : WAITER_STREAM);
}

static bool serve(struct scheduler *scheduler, struct run_queue *queue, uint64_t now,
                  uint64_t *retry_ns) {
    if (!TAILQ_EMPTY(&queue->reservations)) {
        if (streams_oldest_ns(scheduler->streams)) return false;
        grants_grant(&scheduler->grants, queue, now);
        return true;
    }
    if (scheduler->worker->suspect.program) return false;

    struct batch *batch = queue->batch;
    struct job *job = batch ? batch->members[0] : TAILQ_FIRST(&queue->jobs);
    int stream = choose_stream(scheduler->streams, &scheduler->queues, job, retry_ns);
    if (stream == NO_STREAM) return false;
    if (job->scheduling.window) batch = batch_form(&scheduler->admission, job);
    if (batch) feed_batch(scheduler, batch, stream);
    else if (job->state == JOB_RUNNING || admission_grant(&scheduler->admission, job))
        feed_job(scheduler, job, stream);
    return true;
}

bool scheduler_feed(struct scheduler *scheduler, uint64_t *retry_ns) {
    uint64_t now = monotonic_ns();
    struct scheduling_entity *entity = fairness_choose(&scheduler->queues.fairness, now, retry_ns);
    return entity && !grants_hold_device(&scheduler->grants, now, retry_ns) &&
           serve(scheduler, CONTAINER(entity, struct run_queue, entity), now, retry_ns);
}

uint64_t scheduler_watch(struct scheduler *scheduler, uint64_t now) {
    const struct worker_settings *settings = scheduler->worker->settings;
    uint64_t oldest = streams_oldest_ns(scheduler->streams), limit = 1000 * settings->hang_us;
    if (!oldest || !limit) return 0;
    if (now < oldest + limit) return oldest + limit;
    struct error error = {0};
    error_set(&error, CLD_DEVICE_LOST, "%s was still running at the daemon's hang limit of %.0f ms",
              settings->privacy ? "a kernel" : "a slice of work", (double)limit * 1e-6);
    worker_give_up(scheduler->worker, &error);
}
