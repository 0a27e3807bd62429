// Decides whose turn it is on the device. It knows nothing of jobs, and is told the time.
//
// The highest class that has work goes first, except that a lower class gets a slice whenever it
// has waited too long. Within a class, this is weighted fair queuing. Each account, and each of its
// clients, has a virtual time: the device time that it has had, divided by its weight. The entity
// with the least virtual time goes next.
//
// A client that sends one short job at a time has nothing waiting when its turn comes. So nobody
// may get far ahead of a client that is likely to be back in a moment, even if the device idles.
//
// Time away gains an entity no device time, but earns it credit, which its next work spends.
// Whoever has credit is far under its share, and goes first.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

enum { CLASS_LOW, CLASS_NORMAL, CLASS_HIGH, CLASS_COUNT };

// An account or a client, in one class. It starts as {0} but for the first three members.
struct scheduling_entity {
    struct scheduling_entity *account; // NULL for an account.
    int class;
    uint32_t weight;

    double virtual_time;
    double credit;  // Nanoseconds of the device.
    double floor;   // Of an account: no client's virtual time stays below this while it is away.
    double least;   // Of an account: the least virtual time of its clients.
    uint64_t round; // Of the survey that last set `least`.

    unsigned ready, running; // Jobs that want a slice, and slices on the device.
    uint64_t left_ns;        // When it last ran out of work.
    uint64_t last_turn_ns,
        turn_ns;       // Device time of its last burst of work, and of the present one.
    unsigned lateness; // How often in a row it was back too late.
    bool listed, awaited;
    TAILQ_ENTRY(scheduling_entity) link;
};

struct fairness {
    uint64_t slice_ns, round;
    struct priority_class {
        TAILQ_HEAD(, scheduling_entity) clients; // The clients with work, or expected back.
        double floor, least;
        unsigned ready, running;
        uint64_t served_ns; // When its latest slice ended, or it began to wait.
    } classes[CLASS_COUNT];
};

void fairness_init(struct fairness *fairness, uint64_t slice_ns);
// Before a client is freed.
void fairness_forget(struct fairness *fairness, struct scheduling_entity *client);

void fairness_add_ready(struct fairness *fairness, struct scheduling_entity *client, uint64_t now);
void fairness_drop_ready(struct fairness *fairness, struct scheduling_entity *client);
void fairness_start_slice(struct fairness *fairness, struct scheduling_entity *client);
void fairness_end_slice(struct fairness *fairness, struct scheduling_entity *client,
                        uint64_t device_ns, uint64_t now);

// The client to serve, or NULL. Then `*retry_ns` is when to ask again, or 0 if time alone will not
// change the answer.
struct scheduling_entity *fairness_choose(struct fairness *fairness, uint64_t now,
                                          uint64_t *retry_ns);
// After fairness_choose: whether another ready client of the chosen class could be served as well.
bool fairness_allows(const struct fairness *fairness, const struct scheduling_entity *client);
