#include "daemon/worker/jobs/job.h"

#include <assert.h>

#include "daemon/base/deferred_free.h"
#include "daemon/base/recycle.h"
#include "proto/unpack.h"

static struct recycler spare_jobs;

void jobs_init(struct jobs *jobs, struct memory_manager *memory) {
    *jobs = (struct jobs){memory->worker, memory};
    TAILQ_INIT(&jobs->all);
    TAILQ_INIT(&jobs->woken);
    TAILQ_INIT(&jobs->deadlines);
}

static void wake_waiter(struct waiter *waiter) { job_wake(CONTAINER(waiter, struct job, waiter)); }

struct job *job_new(struct jobs *jobs, const struct job_kind *kind, struct worker_client *client,
                    Cld__Order *taken) {
    struct job *job = allocate_recycled(&spare_jobs, kind->size);
    job->kind = kind;
    job->state = JOB_HELD;
    job->jobs = jobs;
    job->client = client_ref(client);
    job->order = taken;
    job->submit = taken->submit;
    job->operands.overflow_fd = -1;
    job->workspace = (struct workspace){jobs->memory, &job->arena, &job->error};
    job->commands.workspace = &job->workspace;
    job->queued_ns = monotonic_ns();
    job->waiter.wake = wake_waiter;
    TAILQ_INSERT_TAIL(&jobs->all, job, link);
    jobs->worker->counters.queued++;
    return job;
}

static void release_operands(struct job_operands *operands) {
    for (size_t i = 0; i < operands->claims.count; i++) claim_deinit(operands->claims.items[i]);
    for (size_t i = 0; i < operands->shared.count; i++)
        shared_memory_unref(operands->shared.items[i]);
    deferred_unmap(operands->overflow, operands->overflow_size);
    deferred_close(operands->overflow_fd);
}

void job_free(struct job *job) {
    assert(job->state == JOB_DONE);
    if (job->kind->deinit) job->kind->deinit(job);
    if (job->task) job->task->job = NULL;
    if (job->woken) TAILQ_REMOVE(&job->jobs->woken, job, woken_link);
    waiter_cancel(&job->waiter);
    TAILQ_REMOVE(&job->jobs->all, job, link);

    release_operands(&job->operands);
    workspace_deinit(&job->workspace);
    commands_deinit(&job->commands);
    job_release_plan(job);
    lease_unref(job->lease);
    client_unref(job->client);
    text_deinit(&job->plan_key);
    text_deinit(&job->text);
    arena_deinit(&job->arena);
    message_free(job->order);
    recycler_give(&spare_jobs, job, job->kind->size);
}

void job_enter(struct job *job, enum job_state state) {
    assert(job_state_may_follow(state, job->state));
    job->state = state;
}

void job_wake(struct job *job) {
    if (!job->woken) TAILQ_INSERT_TAIL(&job->jobs->woken, job, woken_link);
    job->woken = true;
}

struct job *jobs_next_woken(struct jobs *jobs) {
    struct job *job = TAILQ_FIRST(&jobs->woken);
    if (!job) return NULL;
    TAILQ_REMOVE(&jobs->woken, job, woken_link);
    job->woken = false;
    return job;
}

void job_abort(struct job *job, cld_status status, const char *message) {
    if (job->state == JOB_DRAINING || job->state == JOB_BATCH_DRAINING || job->state == JOB_DONE)
        return;
    error_set(&job->error, status, "%s", *message ? message : "the job was cancelled");
    job_wake(job);
}

static bool has_job(struct task *task) { return CONTAINER(task, struct job_task, task)->job; }

static void finish_task(struct task *finished) {
    struct job_task *task = CONTAINER(finished, struct job_task, task);
    struct job *job = task->job;
    if (job) {
        if (!job->error.status) job->error = task->error;
        job->task = NULL;
        job_wake(job);
    }
    task->deliver(task);
}

void job_start_task(struct job *job, struct job_task *task) {
    job_enter(job, JOB_AWAITING_TASK);
    job->task = task;
    task->job = job;
    task->task.is_wanted = has_job;
    task->task.finish = finish_task;
    tasks_add(job->jobs->worker->tasks, &task->task, job->client);
}

void job_release_plan(struct job *job) {
    plan_cache_release(job->plan);
    job->plan = NULL;
}

// Nothing is known of the time that a copy or a client's own kernel takes, apart from its data.
double job_seconds(const struct job *job) {
    const struct operation *operation = job->commands.operation;
    const struct estimates *estimates = job->plan   ? job->plan->executable->estimates
                                        : operation ? operation->estimates
                                                    : NULL;
    double seconds = estimates ? estimates->total : 0;
    for (size_t i = 0; i < job->operands.input_count; i++) {
        const struct operand *input = &job->operands.inputs[i];
        if (input->resident && job->plan) continue;
        bool pinned = input->shared && shared_memory_is_pinned(input->shared);
        seconds += transfer_seconds(input->size, pinned) - COMMAND_SECONDS;
    }
    return seconds;
}

void job_add_time(struct job *job, uint64_t device_ns) {
    uint64_t limit_us = job->jobs->worker->settings->job_time_us;
    job->device_ns += device_ns;
    client_note_usage(job->client, device_ns);
    if (!limit_us || job->device_ns / 1000 <= limit_us || job->error.status) return;
    job_abort(job, CLD_OVER_QUOTA,
              arena_format(&job->arena,
                           "the job needs more of the device's time than the job_time of %g s",
                           (double)limit_us * 1e-6));
}
