#include "daemon/worker/job.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/worker/operands.h"
#include "daemon/worker/scheduler.h"
#include "proto/unpack.h"

// Jobs are moved from one list and never from within each other, so chains need no recursion.
static void wake(struct job *job) {
    if (!job->woken) TAILQ_INSERT_TAIL(&job->worker->woken, job, wake_link);
    job->woken = true;
}

void jobs_wake(struct worker *worker, const void *awaited) {
    struct job *job;
    TAILQ_FOREACH (job, &worker->jobs, link) {
        if (job->awaited != awaited) continue;
        job->awaited = NULL;
        wake(job);
    }
}

void job_submit(struct worker *worker, struct client *client, Cld__Order *taken) {
    struct job *job = allocate(1, sizeof *job);
    job->worker = worker;
    job->client = client;
    job->order = taken;
    job->submit = taken->submit;
    job->held = taken->held;
    job->overflow_fd = -1;
    job->queued_ns = nanoseconds();
    client_handle(client, job->submit->handle)->job = job;
    TAILQ_INSERT_TAIL(&worker->jobs, job, link);
    worker->counters.queued++;
    operands_hold(job);
    wake(job);
}

void job_resume(struct job *job) {
    job->held = false;
    wake(job);
}

void job_abort(struct job *job, const char *message) {
    if (job->fed) return;
    error_set(&job->error, CLD_CANCELLED, "%s", *message ? message : "the job was cancelled");
    wake(job);
}

void jobs_abandon(struct worker *worker, struct client *client) {
    struct job *job;
    TAILQ_FOREACH (job, &worker->jobs, link) {
        if (job->client != client) continue;
        job_abort(job, "");
        scheduler_withdraw(worker->scheduler, job);
        job->client = NULL;
    }
}

static bool has_turns(const struct job *job) {
    for (size_t i = 0; i < job->claims.count; i++)
        if (TAILQ_FIRST(&job->claims.items[i]->resident->claims) != job->claims.items[i])
            return false;
    return true;
}

static void give_up_turns(struct job *job) {
    for (; job->claims.count; job->claims.count--) {
        struct claim *claim = job->claims.items[job->claims.count - 1];
        struct resident *resident = claim->resident;
        TAILQ_REMOVE(&resident->claims, claim, link);
        if (!TAILQ_EMPTY(&resident->claims)) wake(TAILQ_FIRST(&resident->claims)->job);
        resident_unref(resident);
    }
}

static void answer(struct job *job) {
    Cld__Completion completion = CLD__COMPLETION__INIT;
    completion.handle = job->submit->handle;
    completion.status = (Cld__Status)job->error.status;
    completion.message = job->error.message;
    completion.queued_ns = job->queued_ns;
    completion.started_ns = job->started_ns;
    completion.ended_ns = nanoseconds();
    if (!job->error.status) {
        completion.text = (char *)text_string(&job->explanation);
        completion.launches = job->profile.launches.items;
        completion.n_launches = job->profile.launches.count;
        outputs_describe(job, &completion);
    }
    Cld__Reply reply = CLD__REPLY__INIT;
    reply.body_case = CLD__REPLY__BODY_COMPLETION;
    reply.completion = &completion;
    worker_reply(job->worker, job->client->id, &reply, job->error.status ? -1 : job->overflow_fd);
    client_handle(job->client, completion.handle)->job = NULL;
}

static void end(struct job *job) {
    struct worker *worker = job->worker;
    worker->counters.jobs++;
    worker->counters.queued--;
    profile_finish(&job->profile);
    if (job->client) answer(job);
    give_up_turns(job);
    for (size_t i = 0; i < job->shares.count; i++) share_unref(job->shares.items[i]);
    for (size_t i = 0; i < job->blocks.count; i++) block_unref(job->blocks.items[i]);
    block_unref(job->scratch);
    staging_return(&worker->staging, &job->slab);
    if (job->overflow) munmap(job->overflow, job->overflow_size);
    if (job->overflow_fd >= 0) close(job->overflow_fd);
    stage_release(job->stage);
    program_unref(job->program);
    if (!job->client) pool_trim(worker->pool);

    TAILQ_REMOVE(&worker->jobs, job, link);
    text_deinit(&job->key);
    text_deinit(&job->explanation);
    arena_deinit(&job->arena);
    message_free(job->order);
    free(job);
}

static void explain(struct task *task) {
    struct job *job = CONTAINER(task, struct job, task);
    stage_explain(job->program, &job->key, job->submit->prepare->explain, &job->explanation,
                  &job->explanation_error);
    if (job->explanation.length > FRAME_MAX_SIZE / 2)
        error_set(&job->explanation_error, CLD_OVER_QUOTA, "the explanation is too long to send");
}

static void finish_explaining(struct task *task) {
    struct job *job = CONTAINER(task, struct job, task);
    if (!job->error.status) job->error = job->explanation_error;
    job->awaited = NULL;
    wake(job);
}

// False if the job must wait for its program.
static bool begin(struct job *job) {
    struct program *program = job->program;
    if (program && program->loading) {
        job->awaited = program;
        return false;
    }
    if (program && program->twin) {
        job->program = program_ref(program->twin);
        program_unref(program);
    } else if (program) {
        job->error = program->error;
    }
    job->begun = true;
    if (!job->error.status) operands_match(job);
    if (job->error.status || job->submit->work_case != CLD__SUBMIT__WORK_PREPARE ||
        !job->submit->prepare->explain)
        return true;
    job->task = (struct task){job->client->id, .run = explain, .finish = finish_explaining};
    job->awaited = &job->task;
    tasks_add(job->worker->tasks, &job->task);
    return false;
}

static void look_ahead(struct job *job) {
    if (job->submit->work_case != CLD__SUBMIT__WORK_RUN) return;
    struct handle *handle = client_handle(job->client, job->submit->run->program);
    if (handle->program) foresee(&handle->trail, job->program, &job->key);
}

// False if the job must wait for the stage to be built.
static bool find_stage(struct job *job) {
    if (!job->stage) {
        job->stage = stage_acquire(job->program, &job->key, job->client->id);
        if (!job->started_ns) look_ahead(job);
    }
    if (job->stage->building) {
        job->awaited = job->stage;
        return false;
    }
    job->error = job->stage->error;
    return true;
}

// Called when all of a stage's slices are done.
static void leave_stage(struct job *job) {
    struct prepared_stage *stage = job->stage;
    if (job->header) plan_check_header(&stage->executable->plan, job->header, &job->error);
    if (stage->is_last) return;
    text_add_bytes(&job->key, job->answer, stage->question_size);
    block_unref(job->scratch);
    stage_release(stage);
    job->scratch = NULL;
    job->stage = NULL;
    job->stage_bound = false;
    job->next_launch = 0;
}

// False if the job is over.
static bool move(struct job *job) {
    if (job->awaited == &job->task) return true;
    if (job->error.status) {
        scheduler_withdraw(job->worker->scheduler, job);
        return job->slices;
    }
    if (job->held || job->awaited || job->ready || job->slices || !has_turns(job)) return true;
    if (job->stage_bound) leave_stage(job);
    if (job->fed || job->error.status) return false;
    if (!job->begun && !begin(job)) return true;
    if (!job->error.status && job->program && !find_stage(job)) return true;
    if (job->error.status || job->submit->work_case == CLD__SUBMIT__WORK_PREPARE) return false;
    scheduler_add(job->worker->scheduler, job);
    return true;
}

void jobs_advance(struct worker *worker) {
    for (struct job *job; (job = TAILQ_FIRST(&worker->woken));) {
        TAILQ_REMOVE(&worker->woken, job, wake_link);
        job->woken = false;
        if (!move(job)) end(job);
    }
}

// A guess that is good enough to cut slices by.
static double seconds_of(const struct target *target, const struct launch *launch) {
    double flops = target->vector_bytes      ? 50e9
                   : launch->on_tensor_cores ? 3e12
                                             : 300e9,
           bytes = 20e9;
    return 5e-6 + (launch->flops / flops + launch->bytes / bytes) / target->compute_units;
}

static bool feed_stage(struct job *job, double seconds) {
    struct worker *worker = job->worker;
    struct executable *executable = job->stage->executable;
    const launch_list *launches = &executable->plan.launches;
    if (!job->stage_bound) stage_bind(job);
    job->stage_bound = true;
    while (job->next_launch < launches->count && !job->error.status) {
        if (seconds <= 0) return true;
        const struct launch *launch = &launches->items[job->next_launch];
        bool timed = job->submit->run->profile && job->profile.launches.count < MAX_PROFILED;
        seconds -= seconds_of(&worker->target, launch);
        executable_launch(
            executable, device_job_queue(worker->device), job->next_launch++, &job->bindings,
            timed ? profile_add(&job->profile, &job->arena, launch) : NULL, &job->error);
    }
    stage_collect(job);
    return false;
}

bool job_feed(struct job *job, double seconds) {
    if (!job->started_ns) job->started_ns = nanoseconds();
    job->slices++;
    queue_set_timed(device_job_queue(job->worker->device),
                    job->program && job->submit->run->profile, &job->error);
    if (!job->program) operands_copy(job);
    else if (feed_stage(job, seconds)) return true;
    job->fed = !job->program || job->stage->is_last;
    if (job->fed) give_up_turns(job);
    return false;
}

bool job_ends_soon(const struct job *job) {
    enum { SOON_NS = 500000, SMALL_COPY = 1 << 18 };
    if (!job->program) return job->inputs->size <= SMALL_COPY;
    return job->stage->wait_ns && job->stage->wait_ns <= SOON_NS;
}

void job_slice_done(struct job *job, uint64_t wait_ns) {
    if (job->stage) job->stage->wait_ns = wait_ns;
    job->slices--;
    wake(job);
}
