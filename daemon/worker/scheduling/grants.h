// Decides when a task gets the reservation that it asked for (execution/reservations.h).
//
// A task waits in its client's run queue, as the client's jobs do. Work that nobody waits for is in
// the lowest class. A reservation is granted only when no slice is on the device, so that measured
// times are true. A reservation that keeps others waiting for too long is revoked.
#pragma once

#include "daemon/worker/scheduling/run_queue.h"

struct grants {
    struct reservations *reservations;
    struct fairness *fairness;
    const struct jobs *jobs;
    struct scheduling_entity background_account;
    struct run_queue background;

    // Of the reservation that is in force, as far as the main thread knows.
    struct run_queue *queue;
    struct worker_client *client;
    uint64_t granted_ns;
};

void grants_init(struct grants *grants, struct reservations *reservations,
                 struct fairness *fairness, const struct jobs *jobs);
// Puts new requests in their run queues, and takes note of a release.
void grants_collect(struct grants *grants, uint64_t now);
// Grants the queue's first reservation. No other may be in force.
void grants_grant(struct grants *grants, struct run_queue *queue, uint64_t now);
// For when other work wants the device. Revokes a reservation that has lasted too long. If one is
// still in force, returns true and sets `*retry_ns` to when it will be revoked.
bool grants_hold_device(struct grants *grants, uint64_t now, uint64_t *retry_ns);
