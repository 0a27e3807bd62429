#include "daemon/worker/scheduling/grants.h"

enum { MAX_GRANT_SLICES = 5 };

void grants_init(struct grants *grants, struct reservations *reservations,
                 struct fairness *fairness, const struct jobs *jobs) {
    *grants = (struct grants){reservations, fairness, jobs, {NULL, CLASS_LOW, 1}};
    run_queue_init(&grants->background, &grants->background_account, 1);
}

static int most_urgent_class(const struct jobs *jobs, const struct worker_client *client) {
    int class = CLASS_LOW;
    const struct job *job;
    TAILQ_FOREACH (job, &jobs->all, link)
        if (job->client == client) class = MAX(class, job->scheduling.class);
    return class;
}

static void enqueue(struct grants *grants, struct reservation *reservation, uint64_t now) {
    struct run_queue *queue = &grants->background;
    if (!reservation->task->requester.background) {
        struct worker_client *client = reservation->client = client_ref(reservation->task->client);
        queue = &client->queues[most_urgent_class(grants->jobs, client)];
    }
    TAILQ_INSERT_TAIL(&queue->reservations, reservation, link);
    fairness_add_ready(grants->fairness, &queue->entity, now);
}

static void end_grant(struct grants *grants, uint64_t now) {
    fairness_end_slice(grants->fairness, &grants->queue->entity, now - grants->granted_ns, now);
    if (grants->client) client_unref(grants->client);
    grants->queue = NULL;
}

void grants_collect(struct grants *grants, uint64_t now) {
    struct reservation_list requests = TAILQ_HEAD_INITIALIZER(requests);
    bool is_held = reservations_poll(grants->reservations, &requests);
    for (struct reservation *request; (request = TAILQ_FIRST(&requests));) {
        TAILQ_REMOVE(&requests, request, link);
        enqueue(grants, request, now);
    }
    if (grants->queue && !is_held) end_grant(grants, now);
}

void grants_grant(struct grants *grants, struct run_queue *queue, uint64_t now) {
    struct reservation *reservation = TAILQ_FIRST(&queue->reservations);
    TAILQ_REMOVE(&queue->reservations, reservation, link);
    fairness_start_slice(grants->fairness, &queue->entity);
    fairness_drop_ready(grants->fairness, &queue->entity);
    grants->queue = queue;
    grants->client = reservation->client;
    grants->granted_ns = now;
    reservations_grant(grants->reservations, reservation);
}

bool grants_hold_device(struct grants *grants, uint64_t now, uint64_t *retry_ns) {
    if (!grants->queue) return false;
    uint64_t end_ns = grants->granted_ns + MAX_GRANT_SLICES * grants->fairness->slice_ns;
    if (now < end_ns) {
        *retry_ns = end_ns;
        return true;
    }
    reservations_revoke(grants->reservations);
    end_grant(grants, now);
    return false;
}
