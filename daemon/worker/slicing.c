#include "daemon/worker/slicing.h"

#include "daemon/worker/batch.h"
#include "daemon/worker/call.h"
#include "daemon/worker/copy.h"
#include "daemon/worker/operands.h"
#include "daemon/worker/routine.h"

// The slice that is being filled. Its times are guesses, not mended by the stage's pace.
struct filling {
    struct job *job;
    struct queue *queue;
    double length, used;
};

static double total(struct cost cost) { return cost.overhead + cost.work; }

static double pace_of(const struct job *job) {
    return job->stage ? pace_factor(&job->stage->pace) : 1;
}

// Nothing is known of a client's own kernel.
static double guess_work(const struct job *job) {
    return job->stage ? total(job->stage->cost) : job->run.routine ? total(routine_cost(job)) : 0;
}

double job_seconds(const struct job *job) {
    double guess = guess_work(job);
    for (size_t i = 0; i < job->input_count; i++) {
        const struct operand *input = &job->inputs[i];
        if (input->resident && job->stage) continue;
        guess += transfer_cost(input->size, input->share && input->share->direct).work;
    }
    return pace_of(job) * guess;
}

static const launch_list *launches_of(const struct job *job) {
    static const launch_list none;
    return job->stage ? &job->stage->executable->plan.launches : &none;
}

static double guess_transfers(const transfer_list *list) {
    double guess = 0;
    for (size_t i = 0; i < list->count; i++)
        guess += total(transfer_cost(list->items[i].size, list->items[i].direct));
    return guess;
}

static struct cost move_cost(const struct move *move) {
    struct cost cost = transfer_cost(move->size, true);
    if (move->view) cost.work += cost.overhead * (double)move->view->box_count;
    return cost;
}

static double guess_moves(const move_list *list) {
    double guess = 0;
    for (size_t i = 0; i < list->count; i++) guess += total(move_cost(&list->items[i]));
    return guess;
}

static void start(struct job *job) {
    struct run *run = &job->run;
    if (job->crew) batch_bind(job);
    else if (job->stage) stage_bind(job);
    else if (run->call) call_bind(job);
    else if (run->routine) routine_bind(job);
    else copy_bind(job);
    run->bound = true;
    run->guess = guess_transfers(&run->uploads) + guess_moves(&run->before) + guess_work(job) +
                 guess_moves(&run->after) + guess_transfers(&run->downloads);
    job->batch_size = 1;
    if (!job->started_ns) job->started_ns = nanoseconds();
}

// Takes the next part of a step of `count` pieces. Parts are even, and multiples of `grain`. Each
// ends with the device half idle, so a step of up to `whole_slices` stays whole.
static struct range take_part(struct filling *slice, struct cost cost, size_t count, size_t grain,
                              double whole_slices) {
    struct run *run = &slice->job->run;
    struct range part = {run->part, count - run->part};
    if (cost.work > whole_slices * slice->length) {
        size_t parts = (size_t)(cost.work / slice->length) + 1;
        part.count = MIN(part.count, ROUND_UP(CEIL_DIV(count, parts), grain));
    }
    double guess = cost.overhead + (count ? cost.work * (double)part.count / (double)count : 0);
    slice->used += guess;
    run->guess -= guess;
    run->part += part.count;
    if (run->part == count) run->step++, run->part = 0;
    return part;
}

enum { GRAIN = 1 << 18 }; // Bytes.

static void feed_transfer(struct filling *slice, const struct transfer *transfer, bool up) {
    struct range part =
        take_part(slice, transfer_cost(transfer->size, transfer->direct), transfer->size, GRAIN, 1);
    struct place place = {transfer->place.memory, transfer->place.offset + part.first};
    char *host = transfer->host + part.first;
    if (up) queue_write(slice->queue, place, host, part.count, &slice->job->error);
    else queue_read(slice->queue, host, place, part.count, &slice->job->error);
}

static void feed_move(struct filling *slice, const struct move *move) {
    struct error *error = &slice->job->error;
    if (move->view) {
        struct range boxes = take_part(slice, move_cost(move), move->view->box_count, 1, 1);
        view_copy(move->view, slice->queue, move->scatter ? move->to : move->from,
                  move->scatter ? move->from : move->to, boxes, move->scatter, error);
        return;
    }
    struct range part = take_part(slice, move_cost(move), move->size, GRAIN, 1);
    struct place to = {move->to.memory, move->to.offset + part.first},
                 from = {move->from.memory, move->from.offset + part.first};
    if (from.memory) queue_copy(slice->queue, to, from, part.count, error);
    else if (move->pattern)
        queue_fill(slice->queue, to, part.count, move->pattern->host, move->pattern->size, error);
    else queue_zero(slice->queue, to, part.count, error);
}

// Each part of a routine copies and pads the other matrix again, so parts are large.
static void feed_call(struct filling *slice) {
    enum { PIECES = 256, WHOLE_SLICES = 16 };
    struct job *job = slice->job;
    const struct blas *routine = job->run.routine;
    if (routine) {
        queue_blas(slice->queue, routine,
                   take_part(slice, routine_cost(job), blas_pieces(routine), PIECES, WHOLE_SLICES),
                   &job->error);
    } else {
        take_part(slice, transfer_cost(0, true), 1, 1, 1);
        call_launch(job, slice->queue);
    }
}

// A GPU's part is several whole waves. That also leaves whole the launches whose groups count each
// other, which have at most one group for each compute unit.
static void feed_launch(struct filling *slice, size_t index) {
    struct job *job = slice->job;
    const struct target *target = &job->worker->target;
    const struct launch *launch = &launches_of(job)->items[index];
    size_t grain = (size_t)target->compute_units * (target->vector_bytes ? 2 : 4);
    if (launch->library || job->profiled) grain = MAX(launch->groups, 1);
    struct range groups = take_part(slice, launch_cost(target, launch), launch->groups, grain,
                                    target->vector_bytes ? 1.5 : 4);
    bool timed = job->profiled && job->profile.launches.count < MAX_PROFILED;
    executable_launch(job->stage->executable, index, groups, &job->run.bindings,
                      timed ? profile_add(&job->profile, &job->arena, launch) : NULL, &job->error);
}

// False if there is none left.
static bool feed_step(struct filling *slice) {
    struct run *run = &slice->job->run;
    size_t before = run->uploads.count, launches = before + run->before.count;
    size_t call = launches + launches_of(slice->job)->count,
           after = call + (run->call || run->routine);
    size_t downloads = after + run->after.count, end = downloads + run->downloads.count,
           step = run->step;
    if (step < before) feed_transfer(slice, &run->uploads.items[step], true);
    else if (step < launches) feed_move(slice, &run->before.items[step - before]);
    else if (step < call) feed_launch(slice, step - launches);
    else if (step < after) feed_call(slice);
    else if (step < downloads) feed_move(slice, &run->after.items[step - after]);
    else if (step < end) feed_transfer(slice, &run->downloads.items[step - downloads], false);
    return run->step < end;
}

bool job_feed(struct job *job, double seconds, double *guess) {
    struct run *run = &job->run;
    struct filling slice = {job, device_queue(job->worker->device, run->bindings.lane),
                            seconds / pace_of(job)};
    queue_set_timed(slice.queue, job->profiled, &job->error);
    if (!run->bound) start(job);
    // A job of under two slices goes in one, which spares it the hand-over between them.
    bool whole = !run->step && !run->part && run->guess < 2 * slice.length, more = true;
    while (more && !job->error.status && (whole || slice.used < slice.length))
        more = feed_step(&slice);
    *guess = slice.used;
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
