#include "daemon/worker/progress.h"

#include "daemon/worker/programs/plan_cache.h"

#define PERIOD_NS (SECOND_NS / 4)
#define LONG_WAIT_NS (2 * SECOND_NS)

// `task` is NULL for a job that has waited, and does not now.
static void note_wait(struct worker_client *client, uint64_t waited_ns, const struct task *task) {
    struct client_wait *wait = &client->wait;
    if (waited_ns < LONG_WAIT_NS) return;
    wait->lasts = true;
    if (!task || waited_ns <= wait->longest_ns) return;
    wait->longest_ns = waited_ns;
    wait->task = task;
}

static const struct task *awaited_task(const struct job *job) {
    switch (job->state) {
    case JOB_AWAITING_PROGRAM: return job->lease ? &job->lease->task : NULL;
    case JOB_AWAITING_TASK: return job->task ? &job->task->task : NULL;
    case JOB_AWAITING_PLAN: return job->plan ? &job->plan->task : NULL;
    default: return NULL;
    }
}

// The waits of a job's stages add up, and a job may wait for another client's task. A Load has a
// task and no job.
static void sample_waits(struct worker_process *process, uint64_t elapsed_ns) {
    struct job *job;
    TAILQ_FOREACH (job, &process->jobs.all, link) {
        const struct task *task = awaited_task(job);
        if (task) job->waited_ns += elapsed_ns;
        note_wait(job->client, job->waited_ns, task);
    }
    tasks_visit_awaited(process->worker.tasks, note_wait);
}

// Returns whether the client has a long wait that has not ended.
static bool tell_client(struct worker *worker, struct worker_client *client) {
    struct client_wait *wait = &client->wait;
    Cld__Progress progress = CLD__PROGRESS__INIT;
    if (wait->task) {
        progress.waited_ms = wait->longest_ns / (SECOND_NS / 1000);
        progress.built = wait->task->builds.done;
        progress.kernels = wait->task->builds.wanted;
        progress.first = !wait->is_announced;
    }
    Cld__Reply reply = CLD__REPLY__INIT;
    reply.body_case = CLD__REPLY__BODY_PROGRESS;
    reply.progress = &progress;
    if (wait->task || wait->is_shown) worker_reply(worker, client->id, &reply, -1);
    *wait = (struct client_wait){.is_announced = wait->lasts && (wait->is_announced || wait->task),
                                 .is_shown = wait->task};
    return wait->is_announced;
}

uint64_t progress_report(struct worker_process *process, uint64_t now) {
    bool has_tasks = !tasks_idle(process->worker.tasks);
    if (!process->sampled_ns) {
        if (!has_tasks) return 0;
        process->sampled_ns = now;
    }
    if (now < process->sampled_ns + PERIOD_NS) return process->sampled_ns + PERIOD_NS;

    sample_waits(process, now - process->sampled_ns);
    bool goes_on = has_tasks;
    struct worker_client *client;
    TAILQ_FOREACH (client, &process->clients.connected, link)
        goes_on |= tell_client(&process->worker, client);
    process->sampled_ns = goes_on ? now : 0;
    return goes_on ? now + PERIOD_NS : 0;
}
