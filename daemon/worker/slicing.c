#include "daemon/worker/slicing.h"

#include "daemon/worker/batch.h"
#include "daemon/worker/call.h"
#include "daemon/worker/copy.h"
#include "daemon/worker/operands.h"
#include "daemon/worker/routine.h"
#include "daemon/worker/step.h"

// The slice that is being filled.
struct filling {
    struct job *job;
    struct queue *queue;
    struct forecast *forecast;
    double length; // Seconds.
    bool takes_all, is_full;
};

// NULL for a copy, and for a client's own kernel, of which nothing is known.
static struct estimates *estimates_of(const struct job *job) {
    return job->stage ? job->stage->estimates : job->run.estimates;
}

static double launch_seconds(const struct job *job) {
    return estimates_of(job) ? estimates_of(job)->total : 0;
}

double job_seconds(const struct job *job) {
    double seconds = launch_seconds(job);
    for (size_t i = 0; i < job->input_count; i++) {
        const struct operand *input = &job->inputs[i];
        if (input->resident && job->stage) continue;
        seconds +=
            transfer_seconds(input->size, input->share && input->share->direct) - COMMAND_SECONDS;
    }
    return seconds;
}

static const launch_list *launches_of(const struct job *job) {
    static const launch_list none;
    return job->stage ? &job->stage->executable->plan.launches : &none;
}

static struct step transfer_step(const struct transfer *transfer) {
    return bytes_step(transfer->size, transfer_seconds(transfer->size, transfer->direct));
}

// A view takes a command for each box, and a moment for each row, however short.
static struct step move_step(const struct target *target, const struct move *move) {
    enum { ROWS_PER_COMMAND = 256 };
    struct step step = bytes_step(move->size, copy_seconds(target, move->size));
    if (!move->view) return step;
    const struct box *box = &move->view->box;
    step.seconds += COMMAND_SECONDS * (double)move->view->box_count *
                    (1 + (double)(box->rows * box->slices) / ROWS_PER_COMMAND);
    step.grain = MIN(step.grain, MIN(box_size(box), box->width * ROWS_PER_COMMAND));
    return step;
}

// Of a job that is bound.
static double run_seconds(const struct job *job) {
    const struct run *run = &job->run;
    const transfer_list *transfers[] = {&run->uploads, &run->downloads};
    const move_list *moves[] = {&run->before, &run->after};
    double seconds = launch_seconds(job);
    for (size_t i = 0; i < run->renewals.count; i++)
        seconds += move_step(&job->worker->target, &run->renewals.items[i].move).seconds;
    for (size_t list = 0; list < LENGTH(transfers); list++)
        for (size_t i = 0; i < transfers[list]->count; i++)
            seconds += transfer_step(&transfers[list]->items[i]).seconds;
    for (size_t list = 0; list < LENGTH(moves); list++)
        for (size_t i = 0; i < moves[list]->count; i++)
            seconds += move_step(&job->worker->target, &moves[list]->items[i]).seconds;
    return seconds;
}

static void start(struct job *job) {
    struct run *run = &job->run;
    if (job->crew) batch_bind(job);
    else if (job->stage) stage_bind(job);
    else if (run->call) call_bind(job);
    else if (run->routine) routine_bind(job);
    else copy_bind(job);
    run->bound = true;
    job->batch_size = 1;
    if (!job->started_ns) job->started_ns = monotonic_ns();
}

// Takes the next part of the job's current step. False if the step is empty, or if the part has to
// wait for the next slice.
static bool take_part(struct filling *slice, const struct step *step, struct range *part) {
    struct run *run = &slice->job->run;
    *part = step->pieces ? step_part(step, run->part, slice->length) : (struct range){0};
    double seconds = step_part_seconds(step, *part);
    slice->is_full =
        !slice->takes_all && !slice_has_room(slice->length, slice->forecast->total, seconds);
    if (slice->is_full) return false;
    slice->forecast->total += seconds;
    run->part += part->count;
    if (run->part == step->pieces) run->step++, run->part = 0;
    return part->count;
}

// As take_part, for a step whose seconds are the job's estimate of that index.
static bool take_estimated_part(struct filling *slice, const struct step *step, size_t index,
                                struct range *part) {
    struct forecast *forecast = slice->forecast;
    if (!take_part(slice, step, part)) return false;
    if (!forecast->estimates) forecast->first = index;
    forecast->estimates = estimates_of(slice->job);
    forecast->last = index;
    forecast->launches += step_part_seconds(step, *part);
    return true;
}

static void feed_transfer(struct filling *slice, const struct transfer *transfer, bool up) {
    struct step step = transfer_step(transfer);
    struct range part;
    if (!take_part(slice, &step, &part)) return;
    struct place place = {transfer->place.memory, transfer->place.offset + part.first};
    char *host = transfer->host + part.first;
    if (up) queue_write(slice->queue, place, host, part.count, &slice->job->error);
    else queue_read(slice->queue, host, place, part.count, &slice->job->error);
}

static void feed_move(struct filling *slice, const struct move *move) {
    struct error *error = &slice->job->error;
    struct step step = move_step(&slice->job->worker->target, move);
    struct range part;
    if (!take_part(slice, &step, &part)) return;
    struct place to = {move->to.memory, move->to.offset + part.first},
                 from = {move->from.memory, move->from.offset + part.first};
    if (move->view)
        view_copy(move->view, slice->queue, move->scatter ? move->to : move->from,
                  move->scatter ? move->from : move->to, part, move->scatter, error);
    else if (from.memory) queue_copy(slice->queue, to, from, part.count, error);
    else if (move->pattern)
        queue_fill(slice->queue, to, part.count, move->pattern->host, move->pattern->size, error);
    else queue_zero(slice->queue, to, part.count, error);
}

static void feed_renewal(struct filling *slice, const struct renewal *renewal) {
    size_t step = slice->job->run.step;
    feed_move(slice, &renewal->move);
    if (slice->job->run.step > step && !slice->job->error.status) renewal_commit(renewal);
}

static void feed_call(struct filling *slice) {
    struct step step = piecewise_step(1, COMMAND_SECONDS);
    if (take_part(slice, &step, &(struct range){0})) call_launch(slice->job, slice->queue);
}

static void feed_routine(struct filling *slice) {
    struct job *job = slice->job;
    struct step step = piecewise_step(blas_block_count(job->run.routine), launch_seconds(job));
    struct range block;
    if (take_estimated_part(slice, &step, 0, &block))
        queue_blas(slice->queue, job->run.routine, block.first, &job->error);
}

static void feed_launch(struct filling *slice, size_t index) {
    struct job *job = slice->job;
    const struct launch *launch = &launches_of(job)->items[index];
    struct step step =
        launch_step(&job->worker->target, launch, estimates_of(job)->launches[index].seconds);
    struct range part;
    if (!take_estimated_part(slice, &step, index, &part)) return;
    executable_launch(job->stage->executable, index, part, &job->run.bindings,
                      job->profiled ? profile_add(&job->profile, &job->arena, launch, part) : NULL,
                      &job->error);
}

// False if there is none left.
static bool feed_step(struct filling *slice) {
    struct run *run = &slice->job->run;
    size_t uploads = run->renewals.count, before = uploads + run->uploads.count,
           launches = before + run->before.count;
    size_t call = launches + launches_of(slice->job)->count,
           after = call + (run->call || run->routine);
    size_t downloads = after + run->after.count, end = downloads + run->downloads.count,
           step = run->step;
    if (step < uploads) feed_renewal(slice, &run->renewals.items[step]);
    else if (step < before) feed_transfer(slice, &run->uploads.items[step - uploads], true);
    else if (step < launches) feed_move(slice, &run->before.items[step - before]);
    else if (step < call) feed_launch(slice, step - launches);
    else if (step < after) (run->routine ? feed_routine : feed_call)(slice);
    else if (step < downloads) feed_move(slice, &run->after.items[step - after]);
    else if (step < end) feed_transfer(slice, &run->downloads.items[step - downloads], false);
    return run->step < end;
}

bool job_feed(struct job *job, double seconds, struct forecast *forecast) {
    struct run *run = &job->run;
    struct filling slice = {job, device_queue(job->worker->device, run->bindings.lane), forecast,
                            seconds};
    *forecast = (struct forecast){.made_ns = monotonic_ns()};
    queue_set_timed(slice.queue, job->profiled, &job->error);
    if (!run->bound) {
        start(job);
        // A job of under two slices goes in one, which spares it the hand-over between them.
        slice.takes_all = run_seconds(job) < 2 * seconds;
    }
    bool more = true;
    while (more && !job->error.status && !slice.is_full) more = feed_step(&slice);
    if (more && !job->error.status) return true;
    job->fed = !job->stage || job->stage->is_last;
    if (!job->fed || outputs_await_checks(job)) return false;
    if (job->crew) batch_commit(job);
    outputs_commit(job);
    if (!job->maps) operands_give_up_turns(job);
    return false;
}

bool job_ends_soon(const struct job *job) {
    enum { SOON_NS = 500000, SMALL_COPY = 1 << 18 };
    if (job->run.routine) return job_seconds(job) <= SOON_NS * 1e-9 / 10;
    if (!job->stage && !job->run.call) return job->outputs->size <= SMALL_COPY && !job->maps;
    uint64_t wait_ns = job->stage ? job->stage->wait_ns : job->lease->program->call_wait_ns;
    return wait_ns && wait_ns <= SOON_NS;
}
