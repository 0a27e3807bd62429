#include "daemon/worker/core/tasks.h"

#include <stdlib.h>

#include "daemon/base/headroom.h"
#include "daemon/base/processors.h"
#include "daemon/worker/core/task_thread.h"

// Threads, each with at most one plan in the making.
enum { AWAITED_THREADS = 48, BACKGROUND_THREADS = 16 };
enum { FEW_THREADS = 3 }; // Of each kind, when stacks must come out of the margin of memory.
enum { MAX_PLANNING_PERMITS = 16 };

// A program that runs several models in turn pauses for less than this between them.
#define LULL_NS (SECOND_NS / 2)
#define LONGEST_DELAY_NS (4 * SECOND_NS)

#define WORKER_ITSELF UINT64_MAX // As the account and the client of a requester.

TAILQ_HEAD(task_list, task);

struct tasks {
    struct worker *worker;
    struct task_list waiting, running;
    struct fair_semaphore planning;
    struct task_thread *idle_thread; // Or NULL.
    bool changed;                    // Since it was last found that no waiting task can start.
    uint64_t busy_ns;                // When the worker was last seen to have jobs.
};

static _Thread_local struct task *current;

struct tasks *tasks_new(struct worker *worker) {
    struct tasks *tasks = allocate(1, sizeof *tasks);
    tasks->worker = worker;
    TAILQ_INIT(&tasks->waiting);
    TAILQ_INIT(&tasks->running);
    semaphore_init(&tasks->planning, MIN(processor_count(), MAX_PLANNING_PERMITS));
    return tasks;
}

void tasks_free(struct tasks *tasks) {
    task_thread_free(tasks->idle_thread);
    free(tasks);
}

bool tasks_idle(const struct tasks *tasks) {
    return TAILQ_EMPTY(&tasks->waiting) && TAILQ_EMPTY(&tasks->running);
}

// Owners

// `client` is NULL for the worker's own work.
static void assign(struct task *task, struct worker_client *client, bool background) {
    if (client) client_ref(client);
    if (task->client) client_unref(task->client);
    task->client = client;
    task->assigned_ns = monotonic_ns();
    task->requester.account = client ? client->account->id : WORKER_ITSELF;
    task->requester.client = client ? client->id : WORKER_ITSELF;
    task->requester.weight = client ? client->account->weight : 1;
    task->requester.background = background;
    task->tasks->changed = true;
}

void tasks_add(struct tasks *tasks, struct task *task, struct worker_client *client) {
    if (client && client->gone) client = NULL;
    task->tasks = tasks;
    task->done = task->requester.cancelled = false;
    task->builds.wanted = task->builds.done = 0;
    task->requester.builds = &task->builds;
    assign(task, client, task->background || !client);
    TAILQ_INSERT_TAIL(&tasks->waiting, task, link);
}

struct task_counts {
    size_t all, of_account, of_client;
};

// Counts the tasks, other than `except`, that are as urgent as `requester`.
static void count_tasks(struct task_counts *counts, const struct task_list *list,
                        const struct requester *requester, const struct task *except) {
    const struct task *task;
    TAILQ_FOREACH (task, list, link) {
        if (task == except || task->requester.background != requester->background) continue;
        counts->all++;
        counts->of_account += task->requester.account == requester->account;
        counts->of_client += task->requester.client == requester->client;
    }
}

static struct task_counts rivals_of(const struct task *task, const struct requester *requester) {
    struct task_counts counts = {0};
    count_tasks(&counts, &task->tasks->running, requester, task);
    count_tasks(&counts, &task->tasks->waiting, requester, task);
    return counts;
}

// Equal programs are shared, so a client could otherwise wait behind all of another's backlog.
static bool serves_sooner(const struct task *task, const struct worker_client *client) {
    if (task->requester.background) return true;
    if (task->client == client) return false;
    if (task->client->gone) return true;
    struct task_counts now = rivals_of(task, &task->requester),
                       then = rivals_of(task, &(struct requester){client->account->id, client->id});
    return task->client->account == client->account ? then.of_client < now.of_client
                                                    : then.of_account < now.of_account;
}

void task_await(struct task *task, struct worker_client *client) {
    if (client->gone || !serves_sooner(task, client)) return;
    assign(task, client, false);
    semaphore_reconsider(&task->tasks->planning);
}

// Running

struct task *task_current(void) {
    return current;
}

void task_end_planning(void) {
    if (current && current->planning.granted)
        semaphore_release(&current->tasks->planning, &current->planning);
}

static void run_task(void *argument) {
    struct task *task = current = argument;
    struct worker *worker = task->tasks->worker;
    requester_set_current(&task->requester);
    semaphore_acquire(&task->tasks->planning, &task->planning);
    task->run(task);
    task_end_planning();
    task->done = true;
    worker_wake(worker);
}

// An account gets another thread only while it has fewer than are free. So one account takes half
// of the threads, two take a third each, and a newcomer finds room.
static bool may_start(const struct tasks *tasks, const struct task *task, bool has_memory) {
    struct task_counts running = {0};
    count_tasks(&running, &tasks->running, &task->requester, NULL);
    if (!has_memory) return !running.of_account && running.all < FEW_THREADS;
    if (task->requester.background) return running.all + running.of_account < BACKGROUND_THREADS;
    return !running.of_client && running.all + running.of_account < AWAITED_THREADS;
}

static bool is_delayed(const struct tasks *tasks, const struct task *task) {
    return task->awaits_lull && task->requester.background &&
           monotonic_ns() < MIN(MAX(tasks->busy_ns, task->assigned_ns) + LULL_NS,
                                task->assigned_ns + LONGEST_DELAY_NS);
}

static bool is_wanted(struct task *task) { return !task->is_wanted || task->is_wanted(task); }

void tasks_visit_awaited(const struct tasks *tasks,
                         void (*visit)(struct worker_client *client, uint64_t waited_ns,
                                       const struct task *task)) {
    const struct task_list *lists[] = {&tasks->waiting, &tasks->running};
    uint64_t now = monotonic_ns();
    struct task *task;
    for (size_t i = 0; i < LENGTH(lists); i++)
        TAILQ_FOREACH (task, lists[i], link)
            if (!task->requester.background && is_wanted(task))
                visit(task->client, now - task->assigned_ns, task);
}

static void start(struct tasks *tasks, struct task *task) {
    TAILQ_INSERT_TAIL(&tasks->running, task, link);
    task->thread = tasks->idle_thread ? tasks->idle_thread : task_thread_new(tasks->worker);
    tasks->idle_thread = NULL;
    task_thread_run(task->thread, run_task, task);
}

// The task may be freed, or added again, as it finishes.
static void finish(struct task *task) {
    struct worker_client *client = task->client;
    task->client = NULL;
    task->tasks->changed = true;
    task->finish(task);
    if (client) client_unref(client);
}

// Finishing a task can add others, so each step looks at the lists afresh.
static bool take_step(struct tasks *tasks) {
    struct task *task;
    TAILQ_FOREACH (task, &tasks->running, link) {
        if (!task->requester.background && task->client->gone && !is_wanted(task))
            task->requester.cancelled = true;
        if (!task->done) continue;
        task_thread_free(tasks->idle_thread);
        tasks->idle_thread = task->thread;
        TAILQ_REMOVE(&tasks->running, task, link);
        finish(task);
        return true;
    }
    if (!tasks->changed) return false;
    bool has_memory = TAILQ_EMPTY(&tasks->waiting) || headroom_fits_thread();
    bool has_delayed = false;
    TAILQ_FOREACH (task, &tasks->waiting, link) {
        if (is_delayed(tasks, task)) {
            has_delayed = true;
            continue;
        }
        bool wanted = is_wanted(task);
        if (wanted && !may_start(tasks, task, has_memory)) continue;
        TAILQ_REMOVE(&tasks->waiting, task, link);
        if (wanted) start(tasks, task);
        else finish(task);
        return true;
    }
    tasks->changed = has_delayed; // Time alone ends a delay.
    return false;
}

void tasks_advance(struct tasks *tasks, bool has_jobs) {
    if (has_jobs && !TAILQ_EMPTY(&tasks->waiting)) tasks->busy_ns = monotonic_ns();
    while (take_step(tasks)) continue;
}
