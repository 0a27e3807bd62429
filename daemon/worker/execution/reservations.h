// How a task (core/tasks.h) asks the main thread for the device: to make a plan's constants, or to
// time or test a kernel. A reservation is for about one slice. scheduling/grants.h decides when a
// task gets it.
#pragma once

#include <semaphore.h>

#include "daemon/worker/core/tasks.h"

struct reservation {
    struct task *task;
    struct worker_client
        *client; // A reference, while the reservation waits in that client's queue.
    sem_t granted;
    TAILQ_ENTRY(reservation) link;
};

TAILQ_HEAD(reservation_list, reservation);

struct reservations {
    struct worker *worker;
    pthread_mutex_t lock; // For the two below.
    struct reservation_list requests;
    struct reservation *holder;
};

void reservations_init(struct reservations *reservations, struct worker *worker);

// For a task's thread.

// Waits until the device is reserved.
void reservation_acquire(struct reservations *reservations, struct reservation *reservation);
// False if the reservation had been revoked.
bool reservation_release(struct reservations *reservations, struct reservation *reservation);

// For the main thread.

// Moves the new requests to `requests`, and tells whether a task holds the device.
bool reservations_poll(struct reservations *reservations, struct reservation_list *requests);
// No other reservation may be held.
void reservations_grant(struct reservations *reservations, struct reservation *reservation);
// The holder's commands go on, but it learns that jobs may have run beside them.
void reservations_revoke(struct reservations *reservations);
