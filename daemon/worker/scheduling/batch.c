#include "daemon/worker/scheduling/batch.h"

#include <stdlib.h>

struct batch *batch_new(struct admission *admission, struct job *const *members, size_t count,
                        struct cached_plan *plan) {
    struct batch *batch = allocate(1, sizeof *batch);
    batch->admission = admission;
    batch->count = count;
    batch->plan = plan;
    batch->workspace = (struct workspace){members[0]->jobs->memory, &batch->arena, &batch->error};
    batch->commands.workspace = &batch->workspace;

    uint64_t now = monotonic_ns();
    run_queue_of(members[0])->batch = batch;
    fairness_add_ready(&admission->queues->fairness, &run_queue_of(members[0])->entity, now);
    for (size_t i = 0; i < count; i++) {
        struct job *job = batch->members[i] = members[i];
        run_queue_remove(admission->queues, job, JOB_BATCHED);
        job->scheduling.batch = batch;
        job->started_ns = now;
    }
    batch_data_bind(&batch->commands, plan, members, count, &batch->deliveries);
    return batch;
}

static bool is_draining(const struct batch *batch) {
    return batch->members[0]->state == JOB_BATCH_DRAINING;
}

static void leave_run_queue(struct batch *batch) {
    struct run_queue *queue = run_queue_of(batch->members[0]);
    if (queue->batch != batch) return;
    queue->batch = NULL;
    fairness_drop_ready(&batch->admission->queues->fairness, &queue->entity);
}

void batch_drain(struct batch *batch) {
    leave_run_queue(batch);
    for (size_t i = 0; i < batch->count; i++) job_enter(batch->members[i], JOB_BATCH_DRAINING);
}

static bool is_wanted(const struct batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        if (!batch->members[i]->error.status) return true;
    return false;
}

static void succeed(struct batch *batch) {
    struct program *program = batch->plan->program;
    Cld__Counters *counters = &program->programs->worker->counters;
    batch_data_deliver(&batch->deliveries);
    batch_window_expect(program->batch_window, batch->count, monotonic_ns());
    batch->plan->failed_batches = 0;
    counters->batches++;
    counters->batched_jobs += batch->count;
}

static void release_member(const struct batch *batch, struct job *job) {
    job_enter(job, batch->error.status ? JOB_AWAITING_PLAN : JOB_DONE);
    job->scheduling.batch = NULL;
    job->scheduling.runs_alone = true;
    job->batch_size = (uint32_t)batch->count;
    admission_charge(job, 0);
    // The client may have left when it was too late to abort the job.
    if (job->client->gone) job_abort(job, CLD_CANCELLED, "");
    job_wake(job);
}

static void end(struct batch *batch) {
    if (!batch->error.status) commands_check_indices(&batch->commands);
    if (!batch->error.status) succeed(batch);
    else if (batch->error.status != CLD_CANCELLED) batch->plan->failed_batches++;
    for (size_t i = 0; i < batch->count; i++) release_member(batch, batch->members[i]);
    workspace_deinit(&batch->workspace);
    commands_deinit(&batch->commands);
    plan_cache_release(batch->plan);
    admission_wake(batch->admission);
    arena_deinit(&batch->arena);
    free(batch);
}

void batch_advance(struct batch *batch) {
    if (!is_draining(batch)) {
        if (is_wanted(batch)) return;
        error_set(&batch->error, CLD_CANCELLED, "no member is left");
        leave_run_queue(batch);
    }
    if (!batch->commands.slices) end(batch);
}
