// How tasks (tasks.h) get the device: to make a plan's constants, or to time or check a kernel.
//
// A task reserves the device for about a slice at a time, and waits in line as its client's jobs
// do. Work that nobody waits for is in the lowest class. A reservation is granted only when no
// slice is on the device, so that times are true. One that keeps others waiting for too long is
// revoked: the task's commands go on, but jobs run beside them.
#pragma once

#include <semaphore.h>

#include "daemon/worker/fairness.h"
#include "daemon/worker/tasks.h"

struct line;

struct reservation {
    struct task *task;
    struct client *client; // A reference while it waits in a client's line.
    sem_t granted;
    TAILQ_ENTRY(reservation) link;
};

TAILQ_HEAD(reservation_list, reservation);

struct reservations *reservations_new(struct worker *worker, struct fairness *fairness);
// No task may be left.
void reservations_free(struct reservations *reservations);

// For a task's thread. The first waits until the device is reserved. The second returns false if
// the reservation had been revoked.
void reservation_acquire(struct reservations *reservations, struct reservation *reservation);
bool reservation_release(struct reservations *reservations, struct reservation *reservation);

// The rest is for the main thread.

// Puts new requests in line, and takes note of a release.
void reservations_collect(struct reservations *reservations, uint64_t now);
// Grants the first reservation of the line. No other may be in force.
void reservations_grant(struct reservations *reservations, struct line *line, uint64_t now);
// For when somebody else wants the device. Revokes a reservation that has lasted too long. If one
// is still in force, returns true and sets `*retry_ns` to when it will have.
bool reservations_hold_device(struct reservations *reservations, uint64_t now, uint64_t *retry_ns);
