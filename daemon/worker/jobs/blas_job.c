// A job that is one routine of BLAS, which CLBlast computes.
#include <stdlib.h>
#include <string.h>

#include "daemon/worker/jobs/blas_routines.h"
#include "proto/types.h"

struct blas_job {
    struct job job;
    struct blas call;
    struct operation operation;
};

static struct blas *call_of(const struct job *job) { return &((struct blas_job *)job)->call; }

// CLBlast builds a routine's programs at first use, which takes seconds.

struct blas_build {
    struct job_task task;
    struct device *device;
    struct blas call;
};

// The routine for the blocks that are off the diagonal, if the call has any such.
static enum blas_routine second_routine(const struct blas *call) {
    return call->routine > GEMM && blas_block_count(call) > 1 ? GEMM : call->routine;
}

static void run_build(struct task *task) {
    struct blas_build *build = CONTAINER(task, struct blas_build, task.task);
    const struct blas *call = &build->call;
    task_end_planning();
    blas_prepare(build->device, call->routine, call->type, &build->task.error);
    blas_prepare(build->device, second_routine(call), call->type, &build->task.error);
}

static void free_build(struct job_task *task) { free(CONTAINER(task, struct blas_build, task)); }

static void build_if_needed(struct job *job, const struct blas *call) {
    struct device *device = job->jobs->worker->device;
    if (blas_is_prepared(device, call->routine, call->type) &&
        blas_is_prepared(device, second_routine(call), call->type))
        return;
    struct blas_build *build = allocate(1, sizeof *build);
    *build = (struct blas_build){{.task.run = run_build, .deliver = free_build}, device, *call};
    job_start_task(job, &build->task);
}

// The job

static size_t bytes_of_block(const struct blas *call) {
    struct blocking block = blas_padded_block(call);
    return type_size(call->type) *
           (block.rows * block.columns + (block.rows + block.columns) * block.depth);
}

// CLBlast is several times as slow as the tuned kernels.
static struct estimates *estimate(struct job *job, const struct blas *call) {
    enum { SLOWNESS = 4 };
    struct blocking block = blas_padded_block(call);
    double count = (double)blas_block_count(call);
    struct launch launch = {.flops = 2.0 * SLOWNESS * count *
                                     (double)(block.rows * block.columns * block.depth),
                            .bytes = count * (double)bytes_of_block(call)};
    return estimates_new(&job->arena, &job->jobs->worker->target, &launch, 1);
}

static void enqueue(struct operation *operation, struct queue *queue, size_t block) {
    struct blas_job *blas = CONTAINER(operation, struct blas_job, operation);
    queue_blas(queue, &blas->call, block, &blas->job.error);
}

static void hold(struct job *job) {
    arguments_hold(job, job->submit->blas->arguments, job->submit->blas->n_arguments);
}

static void check(struct job *job) {
    struct blas_job *blas = (struct blas_job *)job;
    struct blas *call = &blas->call;
    if (!blas_check(job, call) || !blas_has_work(call)) return;
    blas_choose_blocks(call, &job->jobs->worker->target);
    blas->operation = (struct operation){enqueue, blas_block_count(call), estimate(job, call)};
    job->commands.operation = &blas->operation;
    build_if_needed(job, call);
}

// The routines of two matrices work on padded copies of a block.
static void demand_memory(const struct job *job, struct demand *demand) {
    const struct blas *call = call_of(job);
    arguments_demand(job, job->submit->blas->arguments, demand);
    if (!blas_has_work(call)) return;
    demand_hidden(demand, blas_scratch_size(call));
    if (call->routine >= GEMM) demand_hidden(demand, bytes_of_block(call));
}

// An empty sum is zero. And CLBlast's gemv reads y even if beta is 0, and would spread its NaNs.
static bool starts_from_zeros(const struct blas *call) {
    if (call->routine == GEMV) return call->beta == 0;
    if (blas_has_work(call)) return false;
    return call->routine == GEMM ? call->beta == 0 : call->routine == DOT || call->routine == NRM2;
}

static void bind(struct job *job) {
    struct blas *call = call_of(job);
    size_t count = job->operands.input_count;
    const struct place *places =
        arguments_bind(job, job->submit->blas->arguments, ARGUMENTS_STAY_APART).places;
    memcpy(call->operands, places, count * sizeof *places);
    if (starts_from_zeros(call))
        commands_copy_before(&job->commands, (struct device_copy){
                                                 places[count - 1],
                                                 .size = job->operands.outputs->size,
                                             });
    if (blas_has_work(call) && blas_scratch_size(call))
        call->operands[BLAS_SCRATCH] = workspace_allocate(&job->workspace, blas_scratch_size(call));
}

// The estimate is a guess that no earlier job has corrected, so it must be far below a slice.
static bool is_quick(const struct job *job) { return job_seconds(job) <= 50e-6; }

const struct job_kind blas_job_kind = {
    .size = sizeof(struct blas_job),
    .hold = hold,
    .check = check,
    .demand = demand_memory,
    .bind = bind,
    .is_quick = is_quick,
};
