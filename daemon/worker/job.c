#include "daemon/worker/job.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/base/deferred_free.h"
#include "daemon/worker/admission.h"
#include "daemon/worker/batch.h"
#include "daemon/worker/call.h"
#include "daemon/worker/copy.h"
#include "daemon/worker/operands.h"
#include "daemon/worker/routine.h"
#include "daemon/worker/scheduler.h"
#include "proto/unpack.h"

// A job that fails makes its whole batch run again, so its client's next ones run alone.
enum { PROBATION_JOBS = 100 };

// Jobs are moved from one list and never from within each other, so chains need no recursion.
void job_wake(struct job *job) {
    if (!job->woken) TAILQ_INSERT_TAIL(&job->worker->woken, job, wake_link);
    job->woken = true;
}

void jobs_wake(struct worker *worker, const void *awaited) {
    struct job *job;
    TAILQ_FOREACH (job, &worker->jobs, link) {
        if (job->awaited != awaited) continue;
        job->awaited = NULL;
        job_wake(job);
    }
}

// Deadlines

static void set_deadline(struct job *job, uint64_t microseconds) {
    if (!microseconds || microseconds > (UINT64_MAX - job->queued_ns) / 1000) return;
    job->deadline_ns = job->queued_ns + 1000 * microseconds;
    struct job *earlier;
    TAILQ_FOREACH_REVERSE (earlier, &job->worker->deadlines, job_list, deadline_link)
        if (earlier->deadline_ns <= job->deadline_ns) break;
    if (earlier) TAILQ_INSERT_AFTER(&job->worker->deadlines, earlier, job, deadline_link);
    else TAILQ_INSERT_HEAD(&job->worker->deadlines, job, deadline_link);
}

static void clear_deadline(struct job *job) {
    if (job->deadline_ns) TAILQ_REMOVE(&job->worker->deadlines, job, deadline_link);
    job->deadline_ns = 0;
}

uint64_t jobs_expire(struct worker *worker, uint64_t now) {
    for (struct job *job; (job = TAILQ_FIRST(&worker->deadlines));) {
        if (job->deadline_ns > now) return job->deadline_ns;
        clear_deadline(job);
        job_abort(job, CLD_DEADLINE,
                  arena_format(&job->arena,
                               "the deadline of %" PRIu64 " microseconds passed while the job %s",
                               job->submit->deadline_us, job->started_ns ? "ran" : "waited"));
    }
    return 0;
}

void job_add_time(struct job *job, uint64_t device_ns) {
    uint64_t limit_us = job->worker->settings->job_time_us;
    job->device_ns += device_ns;
    client_touch(job->client, device_ns);
    if (!limit_us || job->device_ns / 1000 <= limit_us || job->error.status) return;
    job_abort(job, CLD_OVER_QUOTA,
              arena_format(&job->arena,
                           "the job needs more of the device's time than the job_time of %g s",
                           (double)limit_us * 1e-6));
}

// Orders

struct job *job_new(struct client *client, int class) {
    struct job *job = allocate(1, sizeof *job);
    job->worker = client->account->worker;
    job->client = client_ref(client);
    job->class = class;
    job->overflow_fd = -1;
    TAILQ_INSERT_TAIL(&job->worker->jobs, job, link);
    return job;
}

void job_submit(struct client *client, Cld__Order *taken) {
    static const int classes[] = {[CLD_PRIORITY_LOW] = CLASS_LOW,
                                  [CLD_PRIORITY_NORMAL] = CLASS_NORMAL,
                                  [CLD_PRIORITY_HIGH] = CLASS_HIGH};
    const Cld__Submit *submit = taken->submit;
    struct job *job = client_use_handle(client, submit->handle)->job =
        job_new(client, classes[submit->priority]);
    job->order = taken;
    job->submit = submit;
    job->held = taken->held;
    job->suspect = taken->suspect;
    job->profiled = submit->work_case == CLD__SUBMIT__WORK_RUN && submit->run->profile;
    job->queued_ns = monotonic_ns();
    job->worker->counters.queued++;
    set_deadline(job, submit->deadline_us);
    operands_hold(job);
    job_wake(job);
}

void job_supply(struct job *job, Cld__Order *taken, int fd) {
    job->supply = taken;
    operands_supply(job, taken->supply->source, fd);
    job_resume(job);
}

void job_resume(struct job *job) {
    job->held = false;
    job_wake(job);
}

void job_abort(struct job *job, cld_status status, const char *message) {
    if (job->fed) return;
    error_set(&job->error, status, "%s", *message ? message : "the job was cancelled");
    job_wake(job->batch ? job->batch : job);
}

// Ending

static void answer(struct job *job) {
    Cld__Completion completion = CLD__COMPLETION__INIT;
    completion.handle = job->submit->handle;
    completion.status = (Cld__Status)job->error.status;
    completion.message = job->error.message;
    completion.queued_ns = job->queued_ns;
    completion.started_ns = job->started_ns;
    completion.ended_ns = monotonic_ns();
    completion.device_ns = job->device_ns;
    completion.batch_size = job->batch_size;
    completion.text = job->task_error.status ? "" : (char *)text_string(&job->text);
    if (!job->error.status) {
        completion.launches = job->profile.launches.items;
        completion.n_launches = job->profile.launches.count;
        outputs_describe(job, &completion);
    }
    Cld__Reply reply = CLD__REPLY__INIT;
    reply.body_case = CLD__REPLY__BODY_COMPLETION;
    reply.completion = &completion;
    worker_reply(job->worker, job->client->id, &reply, job->error.status ? -1 : job->overflow_fd);
    client_release(job->client, completion.handle);
}

static void end(struct job *job) {
    struct worker *worker = job->worker;
    profile_finish(&job->profile);
    if (job->crew) {
        batch_disband(job);
    } else {
        worker->counters.jobs++;
        worker->counters.queued--;
        if (!job->client->gone) answer(job);
    }
    clear_deadline(job);
    operands_release(job);
    for (size_t i = 0; i < job->blocks.count; i++) block_unref(job->blocks.items[i]);
    for (size_t i = 0; i < job->resources.count; i++) resource_free(job->resources.items[i]);
    for (size_t i = 0; i < job->wraps.count; i++) memory_free(job->wraps.items[i]);
    block_unref(job->run.scratch);
    staging_return(&worker->staging, &job->slab);
    deferred_unmap(job->overflow, job->overflow_size);
    deferred_close(job->overflow_fd);
    stage_release(job->stage);
    TAILQ_REMOVE(&worker->jobs, job, link);
    admission_leave(job);
    lease_unref(job->lease);
    client_unref(job->client);

    text_deinit(&job->key);
    text_deinit(&job->text);
    arena_deinit(&job->arena);
    message_free(job->order);
    message_free(job->supply);
    free(job);
}

// Moving on

static bool prepares(const struct job *job) {
    return job->submit->work_case == CLD__SUBMIT__WORK_PREPARE;
}

static void explain(struct task *task) {
    struct job *job = CONTAINER(task, struct job, task);
    stage_explain(job->program, &job->key, job->submit->prepare->explain, &job->text,
                  &job->task_error);
    if (job->text.length > FRAME_MAX_SIZE / 2)
        error_set(&job->task_error, CLD_OVER_QUOTA, "the explanation is too long to send");
}

static void finish_task(struct task *task) {
    struct job *job = CONTAINER(task, struct job, task);
    if (!job->error.status) job->error = job->task_error;
    job->awaited = NULL;
    job_wake(job);
}

void job_start_task(struct job *job, void (*run)(struct task *task)) {
    job->task = (struct task){job->client->id, .run = run, .finish = finish_task};
    job->awaited = &job->task;
    tasks_add(job->worker->tasks, &job->task);
}

static void match(struct job *job) {
    switch (job->submit->work_case) {
    case CLD__SUBMIT__WORK_CALL: call_match(job); break;
    case CLD__SUBMIT__WORK_BLAS: routine_match(job); break;
    case CLD__SUBMIT__WORK_COPY: copy_match(job); break;
    default: operands_match(job);
    }
}

// False if the job must wait, for its program or for a task.
static bool begin(struct job *job) {
    if (job->lease && job->lease->loading) {
        job->awaited = job->lease;
        return false;
    }
    if (job->lease) {
        if (job->submit->work_case != CLD__SUBMIT__WORK_CALL) job->program = job->lease->program;
        job->error = job->lease->error;
    }
    job->begun = true;
    job->alone = job->client->probation;
    job->client->probation -= job->alone;
    if (!job->error.status) match(job);
    if (!job->error.status && prepares(job) && job->submit->prepare->explain)
        job_start_task(job, explain);
    return !job->awaited;
}

static void look_ahead(struct job *job) {
    if (prepares(job) || job->started_ns) return;
    struct handle *handle = id_map_find(&job->client->handles, job->submit->run->program);
    if (handle && handle->lease) foresee(&handle->trail, job->program, &job->key, job->client);
}

// False if the job must wait, for the stage to be built or for room to build it in.
static bool find_stage(struct job *job) {
    if (!job->stage) {
        program_touch(job->program);
        job->stage = stage_acquire(job->program, &job->key, job->client);
        look_ahead(job);
    }
    if (job->stage->building) job->awaited = job->stage;
    else if (job->stage->executable) return true;
    else if (!admission_retry(job)) job->error = job->stage->error;
    return job->error.status;
}

// Called when all of a stage's slices are done.
static void leave_stage(struct job *job) {
    struct prepared_stage *stage = job->stage;
    if (job->run.header) plan_check_header(&stage->executable->plan, job->run.header, &job->error);
    if (job->error.status && !job->crew) job->client->probation = PROBATION_JOBS;
    if (stage->is_last && outputs_await_checks(job)) outputs_commit(job);
    if (stage->is_last) return;
    text_add_bytes(&job->key, job->run.answer, stage->readback_size);
    block_unref(job->run.scratch);
    stage_release(stage);
    job->stage = NULL;
    job->run = (struct run){.bindings.header = job->run.bindings.header};
    admission_end_stage(job);
}

// False if the job is over.
static bool move(struct job *job) {
    if (job->awaited == &job->task || job->batch) return true;
    if (job->crew && !job->fed && !batch_is_wanted(job))
        error_set(&job->error, CLD_CANCELLED, "no member is left");
    if (job->error.status) {
        scheduler_withdraw(job->worker->scheduler, job);
        return job->slices;
    }
    if (job->held || job->awaited || job->ready || job->slices || !operands_have_turns(job))
        return true;
    if (job->run.bound && job->stage) leave_stage(job);
    if (job->fed || job->error.status) return false;
    if (!job->crew && job->submit->work_case == CLD__SUBMIT__WORK_GATE) return false;
    if (!job->begun && !begin(job)) return true;
    if (job->error.status) return false;
    if (admission_defers(job) || (job->program && !find_stage(job))) return true;
    if (job->error.status || prepares(job)) return false;
    scheduler_add(job->worker->scheduler, job);
    return true;
}

// A job can be woken while it moves, and is then moved again.
void jobs_advance(struct worker *worker) {
    for (struct job *job; (job = TAILQ_FIRST(&worker->woken));) {
        TAILQ_REMOVE(&worker->woken, job, wake_link);
        job->woken = false;
        if (!move(job) && !job->woken) end(job);
    }
}
