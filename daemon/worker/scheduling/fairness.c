#include "daemon/worker/scheduling/fairness.h"

#include <math.h>

#include "daemon/base/allocate.h"
#include "daemon/base/clock.h"

enum {
    LEAD_SLICES = 2,      // How far an entity may get ahead of the least virtual time.
    CREDIT_SLICES = 2,    // The most credit that it can have.
    PATIENCE_SLICES = 20, // How long a class waits for the classes above it.
    // A client is expected back for as long as its last turn took, within these bounds.
    SHORTEST_ABSENCE_NS = 1000000,
    LONGEST_ABSENCE_NS = 10000000,
    MOST_LATENESS = 4,
};

void fairness_init(struct fairness *fairness, uint64_t slice_ns) {
    *fairness = (struct fairness){slice_ns};
    for (int i = 0; i < CLASS_COUNT; i++) TAILQ_INIT(&fairness->classes[i].clients);
}

static void charge(struct scheduling_entity *client, uint64_t nanoseconds) {
    for (struct scheduling_entity *entity = client; entity; entity = entity->account) {
        entity->virtual_time += (double)nanoseconds / entity->weight;
        entity->credit = fmax(entity->credit - (double)nanoseconds, 0);
    }
}

// A client that is new earns nothing, or it could gain by connecting again.
static void catch_up(const struct fairness *fairness, struct scheduling_entity *entity,
                     double floor, bool is_new) {
    if (entity->virtual_time >= floor) return;
    if (!is_new)
        entity->credit = fmin(entity->credit + (floor - entity->virtual_time) * entity->weight,
                              (double)(CREDIT_SLICES * fairness->slice_ns));
    entity->virtual_time = floor;
}

static uint64_t expected_until(const struct scheduling_entity *client) {
    return client->left_ns +
           MIN(MAX(client->last_turn_ns, SHORTEST_ABSENCE_NS), LONGEST_ABSENCE_NS);
}

static bool has_work(const struct scheduling_entity *client) {
    return client->ready || client->running;
}

// Others wait for an absent client free of charge for as long as its last work took, so it can at
// most halve their share.
static void end_absence(struct scheduling_entity *client, uint64_t now) {
    uint64_t absence = MIN(now, expected_until(client)) - client->left_ns;
    if (client->awaited && absence > client->last_turn_ns)
        charge(client, absence - client->last_turn_ns);
    client->awaited = false;
}

static void enlist(struct fairness *fairness, struct scheduling_entity *client) {
    if (!client->listed) TAILQ_INSERT_TAIL(&fairness->classes[client->class].clients, client, link);
    client->listed = true;
}

void fairness_forget(struct fairness *fairness, struct scheduling_entity *client) {
    if (client->listed) TAILQ_REMOVE(&fairness->classes[client->class].clients, client, link);
    client->listed = false;
}

void fairness_add_ready(struct fairness *fairness, struct scheduling_entity *client, uint64_t now) {
    struct priority_class *class = &fairness->classes[client->class];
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

void fairness_drop_ready(struct fairness *fairness, struct scheduling_entity *client) {
    client->ready--;
    fairness->classes[client->class].ready--;
}

void fairness_start_slice(struct fairness *fairness, struct scheduling_entity *client) {
    enlist(fairness, client);
    client->running++;
    fairness->classes[client->class].running++;
}

void fairness_end_slice(struct fairness *fairness, struct scheduling_entity *client,
                        uint64_t device_ns, uint64_t now) {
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

// Finds the least virtual time among the accounts, and among each account's clients.
static void survey(struct fairness *fairness, struct priority_class *class, uint64_t now) {
    class->least = INFINITY;
    fairness->round++;
    for (struct scheduling_entity *client = TAILQ_FIRST(&class->clients), *next; client;
         client = next) {
        next = TAILQ_NEXT(client, link);
        if (!has_work(client) &&
            (client->lateness >= MOST_LATENESS || now >= expected_until(client))) {
            end_absence(client, now);
            fairness_forget(fairness, client);
            continue;
        }
        struct scheduling_entity *account = client->account;
        bool first = account->round != fairness->round;
        account->round = fairness->round;
        account->least = first ? client->virtual_time : fmin(account->least, client->virtual_time);
        class->least = fmin(class->least, account->virtual_time);
    }
    class->floor = fmax(class->floor, class->least);
}

static bool is_far_ahead(const struct fairness *fairness, const struct scheduling_entity *entity,
                         double of) {
    return (entity->virtual_time - of) * entity->weight >
           (double)(LEAD_SLICES * fairness->slice_ns);
}

bool fairness_allows(const struct fairness *fairness, const struct scheduling_entity *client) {
    return !is_far_ahead(fairness, client, client->account->least) &&
           !is_far_ahead(fairness, client->account, fairness->classes[client->class].least);
}

// Clients of different accounts compete as their accounts.
static const struct scheduling_entity *contender(const struct scheduling_entity *client,
                                                 const struct scheduling_entity *rival) {
    return client->account == rival->account ? client : client->account;
}

static bool has_credit_over(const struct scheduling_entity *a, const struct scheduling_entity *b) {
    return contender(a, b)->credit > 0 && contender(b, a)->credit == 0;
}

static bool goes_before(const struct scheduling_entity *a, const struct scheduling_entity *b) {
    if (!b || has_credit_over(a, b)) return true;
    return !has_credit_over(b, a) && contender(a, b)->virtual_time < contender(b, a)->virtual_time;
}

// A job can have several stages, each of which is ready only when the last has ended. So a client
// whose work is long does not queue a slice behind the slice of a client that has credit over it.
static bool gives_way(const struct fairness *fairness, const struct scheduling_entity *client) {
    if (MAX(client->turn_ns, client->last_turn_ns) < fairness->slice_ns) return false;
    const struct scheduling_entity *other;
    TAILQ_FOREACH (other, &fairness->classes[client->class].clients, link)
        if (other->running && has_credit_over(other, client)) return true;
    return false;
}

// Marks the absent clients that `held` is kept waiting for.
static void await_absent(struct fairness *fairness, const struct scheduling_entity *held,
                         uint64_t *retry_ns) {
    struct scheduling_entity *client;
    TAILQ_FOREACH (client, &fairness->classes[held->class].clients, link) {
        bool own = client->account == held->account;
        if (has_work(client) ||
            !(own ? is_far_ahead(fairness, held, client->virtual_time)
                  : is_far_ahead(fairness, held->account, client->account->virtual_time)))
            continue;
        client->awaited = true;
        *retry_ns = min_deadline(*retry_ns, expected_until(client));
    }
}

static struct scheduling_entity *choose_in(struct fairness *fairness, struct priority_class *class,
                                           bool overdue, uint64_t now, uint64_t *retry_ns) {
    survey(fairness, class, now);
    struct scheduling_entity *best = NULL, *held = NULL, *client;
    TAILQ_FOREACH (client, &class->clients, link) {
        client->account->floor = fmax(client->account->floor, client->account->least);
        struct scheduling_entity **rival =
            overdue || fairness_allows(fairness, client) ? &best : &held;
        if (client->ready && goes_before(client, *rival)) *rival = client;
    }
    if (!best && held) await_absent(fairness, held, retry_ns);
    return best && !gives_way(fairness, best) ? best : NULL;
}

struct scheduling_entity *fairness_choose(struct fairness *fairness, uint64_t now,
                                          uint64_t *retry_ns) {
    *retry_ns = 0;
    struct priority_class *top = &fairness->classes[CLASS_HIGH];
    while (top > fairness->classes && !top->ready && !top->running) top--;
    for (struct priority_class *class = fairness->classes; class < top; class ++)
        if (class->ready && !class->running &&
            now >= class->served_ns + PATIENCE_SLICES * fairness->slice_ns)
            return choose_in(fairness, class, true, now, retry_ns);
    return top->ready ? choose_in(fairness, top, false, now, retry_ns) : NULL;
}
