#include "daemon/worker/fairness.h"

#include <math.h>

#include "daemon/base/allocate.h"
#include "daemon/base/clock.h"

enum {
    LEAD_SLICES = 2,      // How far a party may get ahead of the hindmost.
    CREDIT_SLICES = 2,    // The most credit that it can have.
    PATIENCE_SLICES = 20, // How long a class waits for those above it.
    // A client is expected back for as long as its last turn took, within these bounds.
    SHORTEST_ABSENCE_NS = 1000000,
    LONGEST_ABSENCE_NS = 10000000,
    MOST_LATENESS = 4,
};

void fairness_init(struct fairness *fairness, uint64_t slice_ns) {
    *fairness = (struct fairness){slice_ns};
    for (int i = 0; i < CLASS_COUNT; i++) TAILQ_INIT(&fairness->classes[i].clients);
}

static void charge(struct party *client, uint64_t nanoseconds) {
    for (struct party *party = client; party; party = party->account) {
        party->clock += (double)nanoseconds / party->weight;
        party->credit = fmax(party->credit - (double)nanoseconds, 0);
    }
}

// A client that is new earns nothing, or it could gain by connecting again.
static void catch_up(const struct fairness *fairness, struct party *party, double floor,
                     bool is_new) {
    if (party->clock >= floor) return;
    if (!is_new)
        party->credit = fmin(party->credit + (floor - party->clock) * party->weight,
                             (double)(CREDIT_SLICES * fairness->slice_ns));
    party->clock = floor;
}

static uint64_t expected_until(const struct party *client) {
    return client->left_ns +
           MIN(MAX(client->last_turn_ns, SHORTEST_ABSENCE_NS), LONGEST_ABSENCE_NS);
}

static bool has_work(const struct party *client) { return client->ready || client->running; }

// Others wait free of charge for as long as its work had taken, so it can at most halve their
// share.
static void end_absence(struct party *client, uint64_t now) {
    uint64_t absence = MIN(now, expected_until(client)) - client->left_ns;
    if (client->awaited && absence > client->last_turn_ns)
        charge(client, absence - client->last_turn_ns);
    client->awaited = false;
}

static void enlist(struct fairness *fairness, struct party *client) {
    if (!client->listed) TAILQ_INSERT_TAIL(&fairness->classes[client->class].clients, client, link);
    client->listed = true;
}

void fairness_forget(struct fairness *fairness, struct party *client) {
    if (client->listed) TAILQ_REMOVE(&fairness->classes[client->class].clients, client, link);
    client->listed = false;
}

void fairness_add_ready(struct fairness *fairness, struct party *client, uint64_t now) {
    struct class *class = &fairness->classes[client->class];
    if (!has_work(client)) {
        client->lateness = now > expected_until(client) ? client->lateness + 1 : 0;
        end_absence(client, now);
    }
    catch_up(fairness, client, client->account->floor, !client->left_ns);
    catch_up(fairness, client->account, class->floor, !client->left_ns);
    enlist(fairness, client);
    client->ready++;
    if (!class->ready++) class->served_ns = now;
}

void fairness_drop_ready(struct fairness *fairness, struct party *client) {
    client->ready--;
    fairness->classes[client->class].ready--;
}

void fairness_start_slice(struct fairness *fairness, struct party *client) {
    enlist(fairness, client);
    client->running++;
    fairness->classes[client->class].running++;
}

void fairness_end_slice(struct fairness *fairness, struct party *client, uint64_t device_ns,
                        uint64_t now) {
    charge(client, device_ns);
    client->turn_ns += device_ns;
    client->running--;
    fairness->classes[client->class].running--;
    fairness->classes[client->class].served_ns = now;
    if (has_work(client)) return;
    client->left_ns = now;
    client->last_turn_ns = client->turn_ns;
    client->turn_ns = 0;
}

// Finds the hindmost account, and each account's hindmost client.
static void survey(struct fairness *fairness, struct class *class, uint64_t now) {
    class->least = INFINITY;
    fairness->round++;
    for (struct party *client = TAILQ_FIRST(&class->clients), *next; client; client = next) {
        next = TAILQ_NEXT(client, link);
        if (!has_work(client) &&
            (client->lateness >= MOST_LATENESS || now >= expected_until(client))) {
            end_absence(client, now);
            fairness_forget(fairness, client);
            continue;
        }
        struct party *account = client->account;
        bool first = account->round != fairness->round;
        account->round = fairness->round;
        account->least = first ? client->clock : fmin(account->least, client->clock);
        class->least = fmin(class->least, account->clock);
    }
    class->floor = fmax(class->floor, class->least);
}

static bool is_far_ahead(const struct fairness *fairness, const struct party *party, double of) {
    return (party->clock - of) * party->weight > (double)(LEAD_SLICES * fairness->slice_ns);
}

bool fairness_allows(const struct fairness *fairness, const struct party *client) {
    return !is_far_ahead(fairness, client, client->account->least) &&
           !is_far_ahead(fairness, client->account, fairness->classes[client->class].least);
}

// Clients of different accounts compete as their accounts.
static const struct party *contender(const struct party *client, const struct party *rival) {
    return client->account == rival->account ? client : client->account;
}

static bool has_credit_over(const struct party *a, const struct party *b) {
    return contender(a, b)->credit > 0 && contender(b, a)->credit == 0;
}

static bool goes_before(const struct party *a, const struct party *b) {
    if (!b || has_credit_over(a, b)) return true;
    return !has_credit_over(b, a) && contender(a, b)->clock < contender(b, a)->clock;
}

// A job can have several stages, each of which is ready only when the last has ended. So a client
// whose work is long does not queue a slice behind the slice of one that has credit over it.
static bool gives_way(const struct fairness *fairness, const struct party *client) {
    if (MAX(client->turn_ns, client->last_turn_ns) < fairness->slice_ns) return false;
    const struct party *other;
    TAILQ_FOREACH (other, &fairness->classes[client->class].clients, link)
        if (other->running && has_credit_over(other, client)) return true;
    return false;
}

// Notes for whom `held` waits.
static void await_absent(struct fairness *fairness, const struct party *held, uint64_t *retry_ns) {
    struct party *client;
    TAILQ_FOREACH (client, &fairness->classes[held->class].clients, link) {
        bool own = client->account == held->account;
        if (has_work(client) ||
            !(own ? is_far_ahead(fairness, held, client->clock)
                  : is_far_ahead(fairness, held->account, client->account->clock)))
            continue;
        client->awaited = true;
        *retry_ns = min_deadline(*retry_ns, expected_until(client));
    }
}

static struct party *choose_in(struct fairness *fairness, struct class *class, bool overdue,
                               uint64_t now, uint64_t *retry_ns) {
    survey(fairness, class, now);
    struct party *best = NULL, *held = NULL, *client;
    TAILQ_FOREACH (client, &class->clients, link) {
        client->account->floor = fmax(client->account->floor, client->account->least);
        struct party **rival = overdue || fairness_allows(fairness, client) ? &best : &held;
        if (client->ready && goes_before(client, *rival)) *rival = client;
    }
    if (!best && held) await_absent(fairness, held, retry_ns);
    return best && !gives_way(fairness, best) ? best : NULL;
}

struct party *fairness_choose(struct fairness *fairness, uint64_t now, uint64_t *retry_ns) {
    *retry_ns = 0;
    struct class *top = &fairness->classes[CLASS_HIGH];
    while (top > fairness->classes && !top->ready && !top->running) top--;
    for (struct class *class = fairness->classes; class < top; class ++)
        if (class->ready && !class->running &&
            now >= class->served_ns + PATIENCE_SLICES * fairness->slice_ns)
            return choose_in(fairness, class, true, now, retry_ns);
    return top->ready ? choose_in(fairness, top, false, now, retry_ns) : NULL;
}
