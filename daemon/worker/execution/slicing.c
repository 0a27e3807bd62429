#include "daemon/worker/execution/slicing.h"

#include <string.h>

#include "daemon/worker/execution/step.h"

// The slice that is being filled.
struct open_slice {
    struct commands *commands;
    const struct target *target;
    struct queue *queue;
    struct error *error;
    struct forecast *forecast;
    double length; // Seconds.
    bool takes_all, is_full;
};

static struct step transfer_step(const struct transfer *transfer) {
    return bytes_step(transfer->size, transfer_seconds(transfer->size, transfer->pinned));
}

// A view takes a command for each box, and a moment for each row, however short.
static struct step copy_step(const struct target *target, const struct device_copy *copy) {
    enum { ROWS_PER_COMMAND = 256 };
    struct step step = bytes_step(copy->size, copy_seconds(target, copy->size));
    if (!copy->view) return step;
    const struct box *box = &copy->view->box;
    step.seconds += COMMAND_SECONDS * (double)copy->view->box_count *
                    (1 + (double)(box->rows * box->slices) / ROWS_PER_COMMAND);
    step.grain = MIN(step.grain, MIN(box_size(box), box->width * ROWS_PER_COMMAND));
    return step;
}

static double total_seconds(const struct commands *commands, const struct target *target) {
    const transfer_list *transfers[] = {&commands->uploads, &commands->downloads};
    const copy_list *copies[] = {&commands->before, &commands->after};
    double seconds = commands->executable ? commands->executable->estimates->total : 0;
    if (commands->operation && commands->operation->estimates)
        seconds += commands->operation->estimates->total;
    for (size_t i = 0; i < commands->fills.count; i++)
        seconds += copy_step(target, &commands->fills.items[i].copy).seconds;
    for (size_t list = 0; list < LENGTH(transfers); list++)
        for (size_t i = 0; i < transfers[list]->count; i++)
            seconds += transfer_step(&transfers[list]->items[i]).seconds;
    for (size_t list = 0; list < LENGTH(copies); list++)
        for (size_t i = 0; i < copies[list]->count; i++)
            seconds += copy_step(target, &copies[list]->items[i]).seconds;
    return seconds;
}

// Takes the next part of the current step. False if the step is empty, or if the part has to wait
// for the next slice.
static bool take_part(struct open_slice *slice, const struct step *step, struct range *part) {
    struct commands *commands = slice->commands;
    *part = step->pieces ? step_part(step, commands->part, slice->length) : (struct range){0};
    double seconds = step_part_seconds(step, *part);
    slice->is_full =
        !slice->takes_all && !slice_has_room(slice->length, slice->forecast->total, seconds);
    if (slice->is_full) return false;
    slice->forecast->total += seconds;
    commands->part += part->count;
    if (commands->part == step->pieces) commands->step++, commands->part = 0;
    return part->count;
}

// Notes that the slice's measured time is to correct this estimate.
static void note_estimate(struct forecast *forecast, struct estimates *estimates, size_t index,
                          double seconds) {
    forecast->first = forecast->estimates ? MIN(forecast->first, index) : index;
    forecast->last = MAX(forecast->last, index);
    forecast->estimates = estimates;
    forecast->launches += seconds;
}

static void enqueue_transfer(struct open_slice *slice, const struct transfer *transfer, bool up) {
    struct step step = transfer_step(transfer);
    struct range part;
    if (!take_part(slice, &step, &part)) return;
    struct place place = {transfer->place.memory, transfer->place.offset + part.first};
    char *host = transfer->host + part.first;
    if (slice->commands->bindings.way == ON_THIS_THREAD) {
        char *bytes = memory_bytes(place.memory) + place.offset;
        memmove(up ? bytes : host, up ? host : bytes, part.count);
    } else if (up) queue_write(slice->queue, place, host, part.count, slice->error);
    else queue_read(slice->queue, host, place, part.count, slice->error);
}

static void enqueue_copy(struct open_slice *slice, const struct device_copy *copy) {
    struct step step = copy_step(slice->target, copy);
    struct range part;
    if (!take_part(slice, &step, &part)) return;
    struct place to = {copy->to.memory, copy->to.offset + part.first},
                 from = {copy->from.memory, copy->from.offset + part.first};
    if (copy->view)
        view_copy(copy->view, slice->queue, copy->scatter ? copy->to : copy->from,
                  copy->scatter ? copy->from : copy->to, part, copy->scatter, slice->error);
    else if (from.memory) queue_copy(slice->queue, to, from, part.count, slice->error);
    else if (copy->pattern)
        queue_fill(slice->queue, to, part.count, copy->pattern, copy->pattern_size, slice->error);
    else queue_zero(slice->queue, to, part.count, slice->error);
}

static void enqueue_fill(struct open_slice *slice, const struct block_fill *fill) {
    size_t step = slice->commands->step;
    enqueue_copy(slice, &fill->copy);
    if (slice->commands->step > step && !slice->error->status)
        claim_replace_block(fill->claim, fill->old, fill->block);
}

// After the last launch of a loop's body, goes back to its first if a trip is left.
static void repeat_loops(struct commands *commands, const struct launch *launch, size_t index) {
    for (const struct plan_loop *loop = launch->loop; loop && loop->end == index + 1;
         loop = loop->outer) {
        int64_t *trip = &commands->bindings.trips[loop->depth];
        if (++*trip < loop->trips) {
            commands->step -= loop->end - loop->first;
            return;
        }
        *trip = 0;
    }
}

static void enqueue_launch(struct open_slice *slice, size_t index) {
    struct commands *commands = slice->commands;
    struct executable *executable = commands->executable;
    const struct launch *launch = &executable->plan.launches.items[index];
    struct step step =
        launch_step(slice->target, launch, executable->estimates->launches[index].seconds);
    struct range part;
    if (!take_part(slice, &step, &part)) return;
    note_estimate(slice->forecast, executable->estimates, index, step_part_seconds(&step, part));
    struct event **timed = commands->profile ? profile_add(commands->profile, launch, part) : NULL;
    executable_launch(executable, index, part, &commands->bindings, timed, slice->error);
    if (!commands->part) repeat_loops(commands, launch, index);
}

static void enqueue_operation(struct open_slice *slice, struct operation *operation) {
    struct estimates *estimates = operation->estimates;
    struct step step =
        piecewise_step(operation->pieces, estimates ? estimates->total : COMMAND_SECONDS);
    struct range part;
    if (!take_part(slice, &step, &part)) return;
    if (estimates) note_estimate(slice->forecast, estimates, 0, step_part_seconds(&step, part));
    operation->enqueue(operation, slice->queue, part.first);
}

// False if no step is left.
static bool enqueue_step(struct open_slice *slice) {
    struct commands *commands = slice->commands;
    // The number of each list's first step.
    size_t uploads = commands->fills.count;
    size_t before = uploads + commands->uploads.count;
    size_t launches = before + commands->before.count;
    size_t operation =
        launches + (commands->executable ? commands->executable->plan.launches.count : 0);
    size_t after = operation + (commands->operation != NULL);
    size_t downloads = after + commands->after.count;
    size_t end = downloads + commands->downloads.count;

    size_t step = commands->step;
    if (step >= operation) queue_submit_calls(slice->queue, slice->error);
    if (step < uploads) enqueue_fill(slice, &commands->fills.items[step]);
    else if (step < before) enqueue_transfer(slice, &commands->uploads.items[step - uploads], true);
    else if (step < launches) enqueue_copy(slice, &commands->before.items[step - before]);
    else if (step < operation) enqueue_launch(slice, step - launches);
    else if (step < after) enqueue_operation(slice, commands->operation);
    else if (step < downloads) enqueue_copy(slice, &commands->after.items[step - after]);
    else if (step < end)
        enqueue_transfer(slice, &commands->downloads.items[step - downloads], false);
    return commands->step < end;
}

bool commands_enqueue_slice(struct commands *commands, double seconds, struct forecast *forecast) {
    struct worker *worker = commands->workspace->memory->worker;
    struct error *error = commands->workspace->error;
    struct queue *queue = device_queue(worker->device, commands->bindings.stream);
    struct open_slice slice = {commands, &worker->target, queue, error, forecast, seconds};
    *forecast = (struct forecast){.made_ns = monotonic_ns()};
    queue_set_timed(queue, commands->profile != NULL, error);
    // A list of under two slices goes in one, which spares it the hand-over between them.
    slice.takes_all =
        !commands->step && !commands->part && total_seconds(commands, slice.target) < 2 * seconds;
    bool more = true;
    while (more && !error->status && !slice.is_full) more = enqueue_step(&slice);
    queue_submit_calls(queue, error);
    return more && !error->status;
}
