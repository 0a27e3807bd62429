#include "daemon/worker/scheduler.h"

#include <semaphore.h>
#include <stdlib.h>

#include "daemon/worker/job.h"

enum { DEPTH = 2 };
#define SLICE_SECONDS 2e-3

struct scheduler {
    struct worker *worker;
    TAILQ_HEAD(, job) ready;
    uint64_t turn;

    // A ring: the main thread starts and collects slices, and the waiter marks them done.
    struct slice {
        struct job *job;
        struct event *event; // NULL tells the waiter to stop.
        struct error error;
        uint64_t enqueued_ns;
    } slices[DEPTH];
    uint64_t started, collected;
    _Atomic uint64_t done;
    sem_t waiting;
    pthread_t waiter;
};

static void *wait_for_slices(void *argument) {
    struct scheduler *scheduler = argument;
    for (;;) {
        if (sem_wait(&scheduler->waiting)) continue;
        struct slice *slice = &scheduler->slices[scheduler->done % DEPTH];
        if (!slice->event) return NULL;
        event_wait(slice->event, &slice->error);
        slice->event = NULL;
        scheduler->done++;
        worker_wake(scheduler->worker);
    }
}

struct scheduler *scheduler_new(struct worker *worker) {
    struct scheduler *scheduler = allocate(1, sizeof *scheduler);
    scheduler->worker = worker;
    TAILQ_INIT(&scheduler->ready);
    sem_init(&scheduler->waiting, 0, 0);
    start_thread(worker, &scheduler->waiter, wait_for_slices, scheduler);
    return scheduler;
}

void scheduler_free(struct scheduler *scheduler) {
    sem_post(&scheduler->waiting);
    pthread_join(scheduler->waiter, NULL);
    free(scheduler);
}

void scheduler_add(struct scheduler *scheduler, struct job *job) {
    TAILQ_INSERT_TAIL(&scheduler->ready, job, ready_link);
    job->ready = true;
}

void scheduler_withdraw(struct scheduler *scheduler, struct job *job) {
    if (job->ready) TAILQ_REMOVE(&scheduler->ready, job, ready_link);
    job->ready = false;
}

void scheduler_collect(struct scheduler *scheduler) {
    while (scheduler->collected < scheduler->done) {
        struct slice *slice = &scheduler->slices[scheduler->collected++ % DEPTH];
        if (slice->error.status) worker_give_up(scheduler->worker, &slice->error);
        job_slice_done(slice->job, nanoseconds() - slice->enqueued_ns);
    }
}

static int urgency(const struct job *job) {
    if (job->submit->priority == CLD__PRIORITY__PRIORITY_HIGH) return 1;
    return job->submit->priority == CLD__PRIORITY__PRIORITY_LOW ? -1 : 0;
}

static bool goes_before(const struct job *a, const struct job *b) {
    if (urgency(a) != urgency(b)) return urgency(a) > urgency(b);
    return a->client->last_turn < b->client->last_turn;
}

static void await_here(struct worker *worker, struct job *job) {
    struct error error = {0};
    uint64_t start = nanoseconds();
    queue_finish(device_job_queue(worker->device), &error);
    if (error.status) worker_give_up(worker, &error);
    job_slice_done(job, nanoseconds() - start);
}

bool scheduler_feed(struct scheduler *scheduler) {
    struct job *best = TAILQ_FIRST(&scheduler->ready), *job;
    if (!best || scheduler->started - scheduler->collected == DEPTH) return false;
    TAILQ_FOREACH (job, &scheduler->ready, ready_link)
        if (goes_before(job, best)) best = job;
    best->client->last_turn = ++scheduler->turn;
    if (!job_feed(best, SLICE_SECONDS)) scheduler_withdraw(scheduler, best);
    bool alone =
        scheduler->worker->counters.queued == 1 && scheduler->started == scheduler->collected;
    if (alone && !best->ready && job_ends_soon(best)) {
        await_here(scheduler->worker, best);
        return true;
    }

    struct slice *slice = &scheduler->slices[scheduler->started++ % DEPTH];
    slice->job = best;
    slice->enqueued_ns = nanoseconds();
    slice->event = queue_mark(device_job_queue(scheduler->worker->device), &slice->error);
    if (slice->error.status) worker_give_up(scheduler->worker, &slice->error);
    sem_post(&scheduler->waiting);
    return true;
}
