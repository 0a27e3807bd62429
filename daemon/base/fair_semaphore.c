#include "daemon/base/fair_semaphore.h"

#include "daemon/base/allocate.h"
#include "daemon/base/clock.h"

static const struct requester daemon_itself;
static _Thread_local const struct requester *current = &daemon_itself;

const struct requester *requester_current(void) { return current; }

void requester_set_current(const struct requester *requester) { current = requester; }

void semaphore_init(struct fair_semaphore *slots, size_t usual) {
    *slots =
        (struct fair_semaphore){usual, .patience_ns = SECOND_NS, .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&slots->waiting);
    TAILQ_INIT(&slots->holding);
}

// A waiting ticket's claim to the next slot. Less is stronger, field by field.
struct rank {
    enum { OVERDUE, AWAITED, BACKGROUND } urgency;
    double account_share;
    size_t client_slots;
};

// Background slots do not count against awaited work, which would otherwise wait behind them.
static struct rank rank_of(const struct fair_semaphore *slots, const struct ticket *ticket,
                           uint64_t now) {
    const struct requester *asking = ticket->requester;
    bool background = asking->background;
    bool overdue = now >= MAX(ticket->since_ns, slots->background_ns) + slots->patience_ns;
    struct rank rank = {AWAITED};
    const struct ticket *held;
    TAILQ_FOREACH (held, &slots->holding, link) {
        if (held->requester->background != background) continue;
        overdue = false;
        if (held->requester->account != asking->account) continue;
        rank.account_share += 1.0 / MAX(asking->weight, 1);
        rank.client_slots += held->requester->client == asking->client;
    }
    if (background) rank.urgency = overdue ? OVERDUE : BACKGROUND;
    return rank;
}

static bool goes_before(struct rank a, struct rank b) {
    if (a.urgency != b.urgency) return a.urgency < b.urgency;
    if (a.account_share != b.account_share) return a.account_share < b.account_share;
    return a.client_slots < b.client_slots;
}

// One spare slot is for any client, so an account's many clients leave the rest to other accounts.
static size_t spare_slots_for(struct rank rank) {
    if (rank.urgency == BACKGROUND) return 0;
    return rank.account_share == 0 ? SPARE_PERMITS : rank.client_slots == 0;
}

// No ticket overtakes the strongest, which would otherwise never see a usual slot come free.
static void grant_slots(struct fair_semaphore *slots) {
    while (!TAILQ_EMPTY(&slots->waiting)) {
        uint64_t now = monotonic_ns();
        struct ticket *strongest = NULL, *ticket;
        struct rank best = {0};
        TAILQ_FOREACH (ticket, &slots->waiting, link) {
            struct rank rank = rank_of(slots, ticket, now);
            if (!strongest || goes_before(rank, best)) strongest = ticket, best = rank;
        }
        if (slots->held >= slots->usual + spare_slots_for(best)) return;
        TAILQ_REMOVE(&slots->waiting, strongest, link);
        TAILQ_INSERT_TAIL(&slots->holding, strongest, link);
        slots->held++;
        strongest->granted = true;
        pthread_cond_signal(&strongest->wakeup);
    }
}

void semaphore_request(struct fair_semaphore *slots, struct ticket *ticket,
                       const struct requester *requester) {
    *ticket = (struct ticket){requester, monotonic_ns(), .wakeup = PTHREAD_COND_INITIALIZER};
    pthread_mutex_lock(&slots->lock);
    TAILQ_INSERT_TAIL(&slots->waiting, ticket, link);
    grant_slots(slots);
    pthread_mutex_unlock(&slots->lock);
}

// Time alone makes a background ticket overdue, so its thread looks again now and then.
void semaphore_acquire(struct fair_semaphore *slots, struct ticket *ticket) {
    semaphore_request(slots, ticket, current);
    pthread_mutex_lock(&slots->lock);
    while (!ticket->granted) {
        if (!current->background) pthread_cond_wait(&ticket->wakeup, &slots->lock);
        else if (!condition_wait_for(&ticket->wakeup, &slots->lock, SECOND_NS / 10))
            grant_slots(slots);
    }
    pthread_mutex_unlock(&slots->lock);
}

void semaphore_release(struct fair_semaphore *slots, struct ticket *ticket) {
    pthread_mutex_lock(&slots->lock);
    TAILQ_REMOVE(&slots->holding, ticket, link);
    slots->held--;
    ticket->granted = false;
    if (ticket->requester->background) slots->background_ns = monotonic_ns();
    grant_slots(slots);
    pthread_mutex_unlock(&slots->lock);
}

void semaphore_reconsider(struct fair_semaphore *slots) {
    pthread_mutex_lock(&slots->lock);
    grant_slots(slots);
    pthread_mutex_unlock(&slots->lock);
}
