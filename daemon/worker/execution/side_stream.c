#include "daemon/worker/execution/side_stream.h"

#include <math.h>

#include "daemon/worker/execution/cost.h"

void side_stream_init(struct side_stream *stream, struct worker *worker, double slice_seconds) {
    *stream = (struct side_stream){worker, device_side_queue(worker->device), slice_seconds};
    reservations_init(&stream->reservations, worker);
}

static void begin_slice(struct side_work *work, struct error *error) {
    reservation_acquire(&work->stream->reservations, &work->reservation);
    work->began_ns = monotonic_ns();
    work->expected = 0;
    work->start = queue_record_event(work->stream->queue, error);
    if (requester_current()->cancelled) error_set(error, CLD_CANCELLED, "its client has gone");
}

// Events at both ends also span the several kernels of a call to CLBlast. Returns the seconds that
// the slice lasted.
static double end_slice(struct side_work *work, struct error *error) {
    struct event *end = queue_record_event(work->stream->queue, error);
    queue_finish(work->stream->queue, error);
    double lasted = (double)(monotonic_ns() - work->began_ns) * 1e-9;
    work->overlapped |= !reservation_release(&work->stream->reservations, &work->reservation);
    work->began_ns = 0;
    uint64_t start_ns = 0, end_ns = 0, unused;
    if (work->start) event_times(work->start, &unused, &start_ns);
    if (end) event_times(end, &unused, &end_ns);
    work->device_seconds += (double)(end_ns - start_ns) * 1e-9;
    return lasted;
}

void side_finish(struct side_work *work, struct error *error) {
    if (work->began_ns) end_slice(work, error);
}

bool side_next_part(struct side_work *work, struct step *step, struct range *part,
                    struct error *error) {
    const double least_correction = 0.25;
    size_t done = part->first + part->count;
    if (error->status || done == step->pieces) return false;
    double slice = work->stream->slice_seconds;
    double used = fmax(work->expected, (double)(monotonic_ns() - work->began_ns) * 1e-9);
    if (work->began_ns &&
        !slice_has_room(slice, used, step_part_seconds(step, step_part(step, done, slice)))) {
        double lasted = end_slice(work, error);
        if (done) step->seconds *= fmax(lasted / work->expected, least_correction);
    }
    if (!work->began_ns) begin_slice(work, error);
    *part = step_part(step, done, slice);
    work->expected += step_part_seconds(step, *part);
    return !error->status;
}

void side_write(struct side_work *work, struct memory *to, const void *from, size_t size,
                struct error *error) {
    struct step step = bytes_step(size, transfer_seconds(size, false));
    for (struct range part = {0}; side_next_part(work, &step, &part, error);)
        queue_write(work->stream->queue, (struct place){to, part.first},
                    (const char *)from + part.first, part.count, error);
}
