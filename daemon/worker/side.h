// A task's commands on the device's side queue, enqueued a slice at a time under reservations:
//
//     struct range part = {0};
//     while (side_next_part(&side, &step, &part, error)) enqueue(side.queue, part);
//     side_finish(&side, error);
#pragma once

#include "daemon/worker/reservations.h"
#include "daemon/worker/step.h"

struct side {
    struct worker *worker;
    struct queue *queue;
    double device_seconds; // What its finished commands took, by the device's clock.
    bool overlapped;       // Jobs ran beside some of them.

    // Of the slice that is being filled, if `began_ns` is not 0.
    struct reservation reservation;
    uint64_t began_ns;
    struct event *start;
    double expected;
};

struct side side_of(struct worker *worker);
// Moves `part` on to the next part of the step, and waits until that may be enqueued. The step's
// seconds are corrected on the way. False at the end of the step, or once the error is set.
bool side_next_part(struct side *side, struct step *step, struct range *part, struct error *error);
// `from` stays in use until side_finish.
void side_write(struct side *side, struct memory *to, const void *from, size_t size,
                struct error *error);
// Waits for the commands so far and gives the device up, even if the error is set.
void side_finish(struct side *side, struct error *error);
