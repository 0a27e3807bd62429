// The stream on which tasks use the device. A task enqueues its commands a slice at a time, and
// reserves the device for each slice:
//
//     struct side_work work = {side_stream};
//     struct range part = {0};
//     while (side_next_part(&work, &step, &part, error)) enqueue(side_stream->queue, part);
//     side_finish(&work, error);
#pragma once

#include "daemon/worker/execution/reservations.h"
#include "daemon/worker/execution/step.h"

struct side_stream {
    struct worker *worker;
    struct queue *queue;
    double slice_seconds;
    struct reservations reservations;
};

void side_stream_init(struct side_stream *stream, struct worker *worker, double slice_seconds);

// One task's commands. All but the first member start as 0.
struct side_work {
    struct side_stream *stream;
    double device_seconds; // What the finished commands took, by the device's clock.
    bool overlapped;       // Jobs ran beside some of the commands.

    // Of the slice that is being filled, if `began_ns` is not 0.
    struct reservation reservation;
    uint64_t began_ns;
    struct event *start;
    double expected;
};

// Moves `part` on to the next part of the step, and waits until that part may be enqueued. Corrects
// the step's seconds on the way. False at the end of the step, or once the error is set.
bool side_next_part(struct side_work *work, struct step *step, struct range *part,
                    struct error *error);
// `from` stays in use until side_finish.
void side_write(struct side_work *work, struct memory *to, const void *from, size_t size,
                struct error *error);
// Waits for the commands so far and gives the device up, even if the error is set.
void side_finish(struct side_work *work, struct error *error);
