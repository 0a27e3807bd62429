#include "daemon/worker/scheduling/run_queue.h"

#include "daemon/worker/scheduling/batch_window.h"

void run_queues_init(struct run_queues *queues, struct time_limits limits) {
    queues->limits = limits;
    fairness_init(&queues->fairness, (uint64_t)(limits.slice * 1e9));
}

void run_queue_init(struct run_queue *queue, struct scheduling_entity *account, uint32_t weight) {
    *queue = (struct run_queue){{account, account->class, weight}};
    TAILQ_INIT(&queue->reservations);
    TAILQ_INIT(&queue->jobs);
}

void run_queues_update_account(struct worker_account *account) {
    if (!account->queues) {
        account->queues = allocate(1, sizeof *account->queues);
        TAILQ_INIT(&account->queues->memory_queue);
    }
    for (int i = 0; i < CLASS_COUNT; i++) {
        account->queues->entities[i].class = i;
        account->queues->entities[i].weight = account->weight;
    }
}

void run_queues_add_client(struct worker_client *client, uint32_t weight) {
    client->queues = allocate(CLASS_COUNT, sizeof *client->queues);
    for (int i = 0; i < CLASS_COUNT; i++)
        run_queue_init(&client->queues[i], &client->account->queues->entities[i], weight);
}

void run_queues_remove_client(struct run_queues *queues, struct worker_client *client) {
    for (int i = 0; i < CLASS_COUNT; i++)
        fairness_forget(&queues->fairness, &client->queues[i].entity);
}

static bool gains_from_batch(const struct run_queues *queues, const struct job *job) {
    return !job->scheduling.runs_alone && !job->order->suspect && job->kind->can_batch &&
           job->kind->can_batch(job) && job_seconds(job) <= queues->limits.batching;
}

// A job that holds memory goes first, so that a client's jobs do not all hold some at once.
void run_queue_add(struct run_queues *queues, struct job *job) {
    struct run_queue *queue = run_queue_of(job);
    job_enter(job, JOB_READY);
    if (job->charges.device) TAILQ_INSERT_HEAD(&queue->jobs, job, scheduling.run_queue_link);
    else TAILQ_INSERT_TAIL(&queue->jobs, job, scheduling.run_queue_link);
    fairness_add_ready(&queues->fairness, &queue->entity, monotonic_ns());
    if (gains_from_batch(queues, job)) batch_window_add(job);
}

void run_queue_remove(struct run_queues *queues, struct job *job, enum job_state next) {
    if (job->state == JOB_READY || job->state == JOB_RUNNING) {
        TAILQ_REMOVE(&run_queue_of(job)->jobs, job, scheduling.run_queue_link);
        fairness_drop_ready(&queues->fairness, &run_queue_of(job)->entity);
        batch_window_remove(job);
    }
    job_enter(job, next);
}
