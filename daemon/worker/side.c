#include "daemon/worker/side.h"

#include <math.h>

#include "daemon/worker/cost.h"
#include "daemon/worker/scheduler.h"

struct side side_of(struct worker *worker) {
    return (struct side){worker, device_side_queue(worker->device)};
}

static void begin_slice(struct side *side, struct error *error) {
    reservation_acquire(scheduler_reservations(side->worker->scheduler), &side->reservation);
    side->began_ns = monotonic_ns();
    side->expected = 0;
    side->start = queue_record_event(side->queue, error);
    if (requester_current()->cancelled) error_set(error, CLD_CANCELLED, "its client has gone");
}

// Markers also span the several kernels of a call to CLBlast. Returns the seconds that it lasted.
static double end_slice(struct side *side, struct error *error) {
    struct event *end = queue_record_event(side->queue, error);
    queue_finish(side->queue, error);
    double lasted = (double)(monotonic_ns() - side->began_ns) * 1e-9;
    side->overlapped |=
        !reservation_release(scheduler_reservations(side->worker->scheduler), &side->reservation);
    side->began_ns = 0;
    uint64_t start_ns = 0, end_ns = 0, unused;
    if (side->start) event_times(side->start, &unused, &start_ns);
    if (end) event_times(end, &unused, &end_ns);
    side->device_seconds += (double)(end_ns - start_ns) * 1e-9;
    return lasted;
}

void side_finish(struct side *side, struct error *error) {
    if (side->began_ns) end_slice(side, error);
}

bool side_next_part(struct side *side, struct step *step, struct range *part, struct error *error) {
    const double least_correction = 0.25;
    size_t done = part->first + part->count;
    if (error->status || done == step->pieces) return false;
    double slice = scheduler_slice_seconds(side->worker->scheduler);
    double used = fmax(side->expected, (double)(monotonic_ns() - side->began_ns) * 1e-9);
    if (side->began_ns &&
        !slice_has_room(slice, used, step_part_seconds(step, step_part(step, done, slice)))) {
        double lasted = end_slice(side, error);
        if (done) step->seconds *= fmax(lasted / side->expected, least_correction);
    }
    if (!side->began_ns) begin_slice(side, error);
    *part = step_part(step, done, slice);
    side->expected += step_part_seconds(step, *part);
    return !error->status;
}

void side_write(struct side *side, struct memory *to, const void *from, size_t size,
                struct error *error) {
    struct step step = bytes_step(size, transfer_seconds(size, false));
    for (struct range part = {0}; side_next_part(side, &step, &part, error);)
        queue_write(side->queue, (struct place){to, part.first}, (const char *)from + part.first,
                    part.count, error);
}
