#include "daemon/base/fair_semaphore.h"

#include "daemon/base/allocate.h"
#include "daemon/base/clock.h"

static const struct requester daemon_itself;
static _Thread_local const struct requester *current = &daemon_itself;

const struct requester *requester_current(void) { return current; }

void requester_set_current(const struct requester *requester) { current = requester; }

void semaphore_init(struct fair_semaphore *semaphore, size_t usual) {
    *semaphore =
        (struct fair_semaphore){usual, .patience_ns = SECOND_NS, .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&semaphore->waiting);
    TAILQ_INIT(&semaphore->holding);
}

// A waiting ticket's claim to the next permit. Lower ranks go first, compared field by field.
struct ticket_rank {
    enum { OVERDUE, FOREGROUND, BACKGROUND } urgency;
    double account_share;
    size_t client_permits;
};

// Permits held for background work do not count against foreground work, which would otherwise wait
// behind it.
static struct ticket_rank rank_of(const struct fair_semaphore *semaphore,
                                  const struct ticket *ticket, uint64_t now) {
    const struct requester *asking = ticket->requester;
    bool background = asking->background;
    bool overdue = now >= MAX(ticket->since_ns, semaphore->background_ns) + semaphore->patience_ns;
    struct ticket_rank rank = {FOREGROUND};
    const struct ticket *held;
    TAILQ_FOREACH (held, &semaphore->holding, link) {
        if (held->requester->background != background) continue;
        overdue = false;
        if (held->requester->account != asking->account) continue;
        rank.account_share += 1.0 / MAX(asking->weight, 1);
        rank.client_permits += held->requester->client == asking->client;
    }
    if (background) rank.urgency = overdue ? OVERDUE : BACKGROUND;
    return rank;
}

static bool goes_before(struct ticket_rank a, struct ticket_rank b) {
    if (a.urgency != b.urgency) return a.urgency < b.urgency;
    if (a.account_share != b.account_share) return a.account_share < b.account_share;
    return a.client_permits < b.client_permits;
}

// An account that holds no permit may use every spare. A client that holds none may use only the
// first, so that one account's many clients leave the rest to other accounts.
static size_t spare_permits_for(struct ticket_rank rank) {
    if (rank.urgency == BACKGROUND) return 0;
    return rank.account_share == 0 ? SPARE_PERMITS : rank.client_permits == 0;
}

// Only the best-ranked ticket is considered. If others could overtake it into spare permits, it
// would never see a usual permit come free.
static void grant_permits(struct fair_semaphore *semaphore) {
    while (!TAILQ_EMPTY(&semaphore->waiting)) {
        uint64_t now = monotonic_ns();
        struct ticket *first = NULL, *ticket;
        struct ticket_rank best = {0};
        TAILQ_FOREACH (ticket, &semaphore->waiting, link) {
            struct ticket_rank rank = rank_of(semaphore, ticket, now);
            if (!first || goes_before(rank, best)) first = ticket, best = rank;
        }
        if (semaphore->held >= semaphore->usual + spare_permits_for(best)) return;
        TAILQ_REMOVE(&semaphore->waiting, first, link);
        TAILQ_INSERT_TAIL(&semaphore->holding, first, link);
        semaphore->held++;
        first->granted = true;
        pthread_cond_signal(&first->wakeup);
    }
}

void semaphore_request(struct fair_semaphore *semaphore, struct ticket *ticket,
                       const struct requester *requester) {
    *ticket = (struct ticket){requester, monotonic_ns(), .wakeup = PTHREAD_COND_INITIALIZER};
    pthread_mutex_lock(&semaphore->lock);
    TAILQ_INSERT_TAIL(&semaphore->waiting, ticket, link);
    grant_permits(semaphore);
    pthread_mutex_unlock(&semaphore->lock);
}

// Time alone makes a background ticket overdue, so its thread looks again now and then.
void semaphore_acquire(struct fair_semaphore *semaphore, struct ticket *ticket) {
    semaphore_request(semaphore, ticket, current);
    pthread_mutex_lock(&semaphore->lock);
    while (!ticket->granted) {
        if (!current->background) pthread_cond_wait(&ticket->wakeup, &semaphore->lock);
        else if (!condition_wait_for(&ticket->wakeup, &semaphore->lock, SECOND_NS / 10))
            grant_permits(semaphore);
    }
    pthread_mutex_unlock(&semaphore->lock);
}

void semaphore_release(struct fair_semaphore *semaphore, struct ticket *ticket) {
    pthread_mutex_lock(&semaphore->lock);
    TAILQ_REMOVE(&semaphore->holding, ticket, link);
    semaphore->held--;
    ticket->granted = false;
    if (ticket->requester->background) semaphore->background_ns = monotonic_ns();
    grant_permits(semaphore);
    pthread_mutex_unlock(&semaphore->lock);
}

void semaphore_reconsider(struct fair_semaphore *semaphore) {
    pthread_mutex_lock(&semaphore->lock);
    grant_permits(semaphore);
    pthread_mutex_unlock(&semaphore->lock);
}
