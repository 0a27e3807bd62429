// The work that is ready for the device. Each client has a run queue for each class of priority,
// and fairness.h chooses among the queues.
#pragma once

#include "daemon/worker/jobs/job.h"
#include "daemon/worker/scheduling/fairness.h"
#include "daemon/worker/scheduling/time_limits.h"

// Its work is served in the order of these members.
struct run_queue {
    struct scheduling_entity entity;
    struct reservation_list reservations;
    struct batch *batch;  // That has commands left, and whose first member came from this queue.
    struct job_list jobs; // READY or RUNNING.
};

// What the scheduler keeps for an account.
struct account_queues {
    struct scheduling_entity entities[CLASS_COUNT];
    struct job_list memory_queue; // See admission.h.
};

struct run_queues {
    struct time_limits limits;
    struct fairness fairness;
};

void run_queues_init(struct run_queues *queues, struct time_limits limits);
void run_queue_init(struct run_queue *queue, struct scheduling_entity *account, uint32_t weight);

// For a new account, and again whenever its weight changes.
void run_queues_update_account(struct worker_account *account);
void run_queues_add_client(struct worker_client *client, uint32_t weight);
// Before the client is freed.
void run_queues_remove_client(struct run_queues *queues, struct worker_client *client);

static inline struct run_queue *run_queue_of(const struct job *job) {
    return &job->client->queues[job->scheduling.class];
}

// The job becomes READY, and enters its program's batch window if it could gain from a batch.
void run_queue_add(struct run_queues *queues, struct job *job);
// The job enters the state `next`. It leaves its run queue and its batch window, if it is in them.
void run_queue_remove(struct run_queues *queues, struct job *job, enum job_state next);
