#include "daemon/worker/execution/reservations.h"

void reservations_init(struct reservations *reservations, struct worker *worker) {
    *reservations = (struct reservations){worker, PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&reservations->requests);
}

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

bool reservations_poll(struct reservations *reservations, struct reservation_list *requests) {
    pthread_mutex_lock(&reservations->lock);
    TAILQ_CONCAT(requests, &reservations->requests, link);
    bool held = reservations->holder;
    pthread_mutex_unlock(&reservations->lock);
    return held;
}

static void set_holder(struct reservations *reservations, struct reservation *holder) {
    pthread_mutex_lock(&reservations->lock);
    reservations->holder = holder;
    pthread_mutex_unlock(&reservations->lock);
}

void reservations_grant(struct reservations *reservations, struct reservation *reservation) {
    set_holder(reservations, reservation);
    sem_post(&reservation->granted);
}

void reservations_revoke(struct reservations *reservations) { set_holder(reservations, NULL); }
