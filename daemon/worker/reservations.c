#include "daemon/worker/reservations.h"

#include <stdlib.h>

#include "daemon/worker/job.h"

enum { LONGEST_SLICES = 5 };

struct reservations {
    struct worker *worker;
    struct fairness *fairness;
    struct party background_account;
    struct line background;

    // Of the reservation that is in force, as far as the main thread knows.
    struct line *line;
    struct client *client;
    uint64_t granted_ns;

    pthread_mutex_t lock; // For the two below.
    struct reservation_list requests;
    struct reservation *holder;
};

struct reservations *reservations_new(struct worker *worker, struct fairness *fairness) {
    struct reservations *reservations = allocate(1, sizeof *reservations);
    *reservations = (struct reservations){
        worker, fairness, {NULL, CLASS_LOW, 1}, .lock = PTHREAD_MUTEX_INITIALIZER};
    line_init(&reservations->background, &reservations->background_account, 1);
    TAILQ_INIT(&reservations->requests);
    return reservations;
}

void reservations_free(struct reservations *reservations) { free(reservations); }

void reservation_acquire(struct reservations *reservations, struct reservation *reservation) {
    *reservation = (struct reservation){task_current()};
    sem_init(&reservation->granted, 0, 0);
    pthread_mutex_lock(&reservations->lock);
    TAILQ_INSERT_TAIL(&reservations->requests, reservation, link);
    pthread_mutex_unlock(&reservations->lock);
    worker_wake(reservations->worker);
    while (sem_wait(&reservation->granted)) continue;
    sem_destroy(&reservation->granted);
}

bool reservation_release(struct reservations *reservations, struct reservation *reservation) {
    pthread_mutex_lock(&reservations->lock);
    bool was_held = reservations->holder == reservation;
    if (was_held) reservations->holder = NULL;
    pthread_mutex_unlock(&reservations->lock);
    worker_wake(reservations->worker);
    return was_held;
}

// The class of the client's most urgent job.
static int class_of(const struct client *client) {
    int class = CLASS_LOW;
    const struct job *job;
    TAILQ_FOREACH (job, &client->account->worker->jobs, link)
        if (job->client == client) class = MAX(class, job->class);
    return class;
}

static void put_in_line(struct reservations *reservations, struct reservation *reservation,
                        uint64_t now) {
    struct line *line = &reservations->background;
    if (!reservation->task->requester.background) {
        reservation->client = client_ref(reservation->task->client);
        line = &reservation->client->lines[class_of(reservation->client)];
    }
    TAILQ_INSERT_TAIL(&line->reservations, reservation, link);
    fairness_add_ready(reservations->fairness, &line->party, now);
}

static void settle(struct reservations *reservations, uint64_t now) {
    fairness_end_slice(reservations->fairness, &reservations->line->party,
                       now - reservations->granted_ns, now);
    if (reservations->client) client_unref(reservations->client);
    reservations->line = NULL;
}

void reservations_collect(struct reservations *reservations, uint64_t now) {
    struct reservation_list requests = TAILQ_HEAD_INITIALIZER(requests);
    pthread_mutex_lock(&reservations->lock);
    TAILQ_CONCAT(&requests, &reservations->requests, link);
    bool released = reservations->line && !reservations->holder;
    pthread_mutex_unlock(&reservations->lock);
    for (struct reservation *request; (request = TAILQ_FIRST(&requests));) {
        TAILQ_REMOVE(&requests, request, link);
        put_in_line(reservations, request, now);
    }
    if (released) settle(reservations, now);
}

static void set_holder(struct reservations *reservations, struct reservation *holder) {
    pthread_mutex_lock(&reservations->lock);
    reservations->holder = holder;
    pthread_mutex_unlock(&reservations->lock);
}

void reservations_grant(struct reservations *reservations, struct line *line, uint64_t now) {
    struct reservation *reservation = TAILQ_FIRST(&line->reservations);
    TAILQ_REMOVE(&line->reservations, reservation, link);
    fairness_start_slice(reservations->fairness, &line->party);
    fairness_drop_ready(reservations->fairness, &line->party);
    reservations->line = line;
    reservations->client = reservation->client;
    reservations->granted_ns = now;
    set_holder(reservations, reservation);
    sem_post(&reservation->granted);
}

bool reservations_hold_device(struct reservations *reservations, uint64_t now, uint64_t *retry_ns) {
    if (!reservations->line) return false;
    uint64_t end_ns = reservations->granted_ns + LONGEST_SLICES * reservations->fairness->slice_ns;
    if (now < end_ns) {
        *retry_ns = end_ns;
        return true;
    }
    set_holder(reservations, NULL);
    settle(reservations, now);
    return false;
}
