// Slow work, done on threads of its own: loading, planning, and waiting for compilers.
//
// A client has one awaited task running at a time, and an account never gets all the threads. A
// task starts by taking a permit of a fair semaphore, which bounds the processors that planning
// takes. Compilers have a semaphore of their own.
#pragma once

#include <pthread.h>

#include "daemon/base/fair_semaphore.h"
#include "daemon/worker/core/clients.h"

struct task {
    // On the main thread. May be NULL. A task that is not wanted does not start. If it has started
    // and its client has gone, it is cancelled: it compiles nothing more.
    bool (*is_wanted)(struct task *task);
    void (*run)(struct task *task);    // On another thread.
    void (*finish)(struct task *task); // On the main thread, whether the task ran or not.
    bool background;                   // Nobody waits for the task.
    bool awaits_lull; // In the background, it starts when jobs pause, or after a few seconds.
    struct build_counts builds;

    // The rest is private.
    struct tasks *tasks;
    struct worker_client *client;
    struct requester requester;
    uint64_t assigned_ns; // When it became the task of `client`.
    struct ticket planning;
    struct task_thread *thread;
    TAILQ_ENTRY(task) link;
    _Atomic bool done;
};

struct tasks *tasks_new(struct worker *worker);
// No task may be left.
void tasks_free(struct tasks *tasks);
// `client` is NULL for the worker's own work, which is always in the background.
void tasks_add(struct tasks *tasks, struct task *task, struct worker_client *client);
// Finishes the tasks that are done, and starts the tasks that can start. Call it a few times a
// second unless the tasks are idle.
void tasks_advance(struct tasks *tasks, bool has_jobs);
bool tasks_idle(const struct tasks *tasks);

// Calls `visit` for each task that its client still waits for.
void tasks_visit_awaited(const struct tasks *tasks,
                         void (*visit)(struct worker_client *client, uint64_t waited_ns,
                                       const struct task *task));

// Notes that a client waits for an unfinished task. The task becomes that client's if it would
// then run sooner.
void task_await(struct task *task, struct worker_client *client);
// The task that this thread runs.
struct task *task_current(void);
// On a task's thread, before it waits for compilers or the device: gives up its planning permit.
void task_end_planning(void);
