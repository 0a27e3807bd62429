#include "daemon/worker/lifecycle.h"

#include "daemon/worker/jobs/completion.h"
#include "daemon/worker/jobs/deadlines.h"
#include "daemon/worker/jobs/handles.h"
#include "daemon/worker/jobs/host_memory.h"
#include "daemon/worker/jobs/kinds.h"
#include "daemon/worker/jobs/length_buckets.h"
#include "daemon/worker/programs/program_cache.h"
#include "daemon/worker/scheduling/batch.h"

void job_submit(struct jobs *jobs, struct worker_client *client, Cld__Order *taken, size_t size) {
    static const int classes[] = {[CLD_PRIORITY_LOW] = CLASS_LOW,
                                  [CLD_PRIORITY_NORMAL] = CLASS_NORMAL,
                                  [CLD_PRIORITY_HIGH] = CLASS_HIGH};
    struct job *job = job_new(jobs, job_kind_of(taken->submit), client, taken);
    job->scheduling.class = classes[job->submit->priority];
    handle_add_job(client, job->submit->handle, job);
    deadline_start(job);
    job->kind->hold(job);
    job_admit_order(job, size);
    if (!taken->held) job_resume(job);
    job_wake(job);
}

void job_resume(struct job *job) {
    if (job->state == JOB_HELD) job_enter(job, JOB_AWAITING_PROGRAM);
    job_wake(job);
}

// Each step returns true if the job can take another at once, and false if it must be woken first.

static bool await_program(struct job *job) {
    struct lease *lease = job->lease;
    if (lease && lease->loading) {
        wait_queue_add(&lease->waiters, &job->waiter);
        return false;
    }
    job_enter(job, JOB_AWAITING_LOCKS);
    return true;
}

// False if the job must wait: for the plan to be built, or for room to build it in.
static bool acquire_plan(struct scheduler *scheduler, struct job *job) {
    if (!job->plan) {
        program_cache_touch(job->program);
        job->program->awaits_kernels |= !job->kind->bind || job->commands.profile;
        job->plan = plan_cache_acquire(job->program, &job->plan_key, job->client, job->kind->bind);
    }
    switch (job->plan->state) {
    case PLAN_BUILDING:
        job_enter(job, JOB_AWAITING_PLAN);
        wait_queue_add(&job->plan->waiters, &job->waiter);
        return false;
    case PLAN_FAILED:
        if (job_leave_bucket(job)) return acquire_plan(scheduler, job);
        if (admission_retry(&scheduler->admission, job)) return false;
        job->error = job->plan->error;
        return true;
    default: plan_cache_refine(job->plan, job->client); return true;
    }
}

// For a job that has been checked. It enters the state for the first thing that it lacks.
static bool approach_device(struct scheduler *scheduler, struct job *job) {
    if (job->task || job->waiter.queue) return false;
    if (!tensor_locks_acquire(&scheduler->locks, job)) {
        job_enter(job, JOB_OVERTAKEN);
        return false;
    }
    if (admission_defers(&scheduler->admission, job)) return false;
    if (job->program && !acquire_plan(scheduler, job)) return false;
    if (job->error.status) return true;
    if (job->kind->bind) run_queue_add(&scheduler->queues, job);
    else job_enter(job, JOB_DONE);
    return true;
}

static bool await_locks(struct scheduler *scheduler, struct job *job) {
    if (!tensor_locks_acquire(&scheduler->locks, job)) return false;
    if (!job->kind->check) {
        job_enter(job, JOB_DONE);
        return true;
    }
    job->scheduling.runs_alone = job->client->unbatched_jobs;
    job->client->unbatched_jobs -= job->scheduling.runs_alone;
    if (job->lease && job->lease->error.status) job->error = job->lease->error;
    else job->kind->check(job);
    return job->error.status || approach_device(scheduler, job);
}

static bool start_next_stage(struct scheduler *scheduler, struct job *job) {
    if (job->commands.slices) return false;
    job->kind->end_stage(job);
    commands_reset(&job->commands);
    job_release_plan(job);
    admission_end_stage(&scheduler->admission, job);
    return job->error.status || approach_device(scheduler, job);
}

static bool await_last_slice(struct job *job) {
    if (job->commands.slices) return false;
    if (!job->error.status && job->kind->end_stage) job->kind->end_stage(job);
    job_enter(job, JOB_DONE);
    return true;
}

static void finish(struct scheduler *scheduler, struct job *job) {
    job_complete(job);
    deadline_stop(job);
    tensor_locks_release(&scheduler->locks, job);
    admission_end_job(&scheduler->admission, job);
    job_free(job);
}

static bool take_step(struct scheduler *scheduler, struct job *job) {
    if (job->error.status && job_state_may_follow(JOB_FAILING, job->state))
        run_queue_remove(&scheduler->queues, job, JOB_FAILING);

    switch (job->state) {
    case JOB_AWAITING_PROGRAM: return await_program(job);
    case JOB_AWAITING_LOCKS: return await_locks(scheduler, job);
    case JOB_AWAITING_TASK:
    case JOB_AWAITING_PLAN:
    case JOB_AWAITING_MEMORY:
    case JOB_OVERTAKEN: return approach_device(scheduler, job);
    case JOB_BETWEEN_STAGES: return start_next_stage(scheduler, job);
    case JOB_DRAINING:
    case JOB_FAILING: return await_last_slice(job);
    case JOB_BATCHED:
    case JOB_BATCH_DRAINING: batch_advance(job->scheduling.batch); return false;
    case JOB_DONE: finish(scheduler, job); return false;
    default: return false; // The server resumes a held job, and the scheduler moves a queued one.
    }
}

void jobs_advance(struct jobs *jobs, struct scheduler *scheduler) {
    for (struct job *job; (job = jobs_next_woken(jobs));)
        while (take_step(scheduler, job)) continue;
}
