// Lets jobs wait for a program to load or a plan to be built, neither of which knows of jobs.
#pragma once

#include <stddef.h>
#include <sys/queue.h>

struct waiter {
    void (*wake)(struct waiter *waiter);
    struct wait_queue *queue; // NULL unless it waits.
    TAILQ_ENTRY(waiter) link;
};

// Start it with TAILQ_INIT.
TAILQ_HEAD(wait_queue, waiter);

// Does nothing if the waiter is in a queue already.
static inline void wait_queue_add(struct wait_queue *queue, struct waiter *waiter) {
    if (waiter->queue) return;
    waiter->queue = queue;
    TAILQ_INSERT_TAIL(queue, waiter, link);
}

static inline void waiter_cancel(struct waiter *waiter) {
    if (waiter->queue) TAILQ_REMOVE(waiter->queue, waiter, link);
    waiter->queue = NULL;
}

static inline void wait_queue_wake_all(struct wait_queue *queue) {
    for (struct waiter *waiter; (waiter = TAILQ_FIRST(queue));) {
        waiter_cancel(waiter);
        waiter->wake(waiter);
    }
}
