#include "daemon/worker/tasks.h"

#include <stdlib.h>

enum { MAX_RUNNING = 16 };

TAILQ_HEAD(task_list, task);

struct tasks {
    struct worker *worker;
    struct task_list waiting, running;
};

struct tasks *tasks_new(struct worker *worker) {
    struct tasks *tasks = allocate(1, sizeof *tasks);
    tasks->worker = worker;
    TAILQ_INIT(&tasks->waiting);
    TAILQ_INIT(&tasks->running);
    return tasks;
}

void tasks_free(struct tasks *tasks) { free(tasks); }

void tasks_add(struct tasks *tasks, struct task *task) {
    task->tasks = tasks;
    task->done = false;
    TAILQ_INSERT_TAIL(&tasks->waiting, task, link);
}

bool tasks_idle(const struct tasks *tasks) {
    return TAILQ_EMPTY(&tasks->waiting) && TAILQ_EMPTY(&tasks->running);
}

static void *run_task(void *argument) {
    struct task *task = argument;
    task->run(task);
    task->done = true;
    worker_wake(task->tasks->worker);
    return NULL;
}

static bool has_turn(const struct tasks *tasks, const struct task *task) {
    size_t count = 0;
    const struct task *other;
    TAILQ_FOREACH (other, &tasks->running, link)
        if (other->owner == task->owner || ++count == MAX_RUNNING) return false;
    return true;
}

static void start(struct tasks *tasks, struct task *task) {
    TAILQ_INSERT_TAIL(&tasks->running, task, link);
    start_thread(tasks->worker, &task->thread, run_task, task);
}

// Finishing a task can add others, so each step looks at the lists afresh.
static bool take_step(struct tasks *tasks) {
    struct task *task;
    TAILQ_FOREACH (task, &tasks->running, link) {
        if (!task->done) continue;
        pthread_join(task->thread, NULL);
        TAILQ_REMOVE(&tasks->running, task, link);
        task->finish(task);
        return true;
    }
    TAILQ_FOREACH (task, &tasks->waiting, link) {
        bool wanted = !task->is_wanted || task->is_wanted(task);
        if (wanted && !has_turn(tasks, task)) continue;
        TAILQ_REMOVE(&tasks->waiting, task, link);
        if (wanted) start(tasks, task);
        else task->finish(task);
        return true;
    }
    return false;
}

void tasks_advance(struct tasks *tasks) {
    while (take_step(tasks)) continue;
}
