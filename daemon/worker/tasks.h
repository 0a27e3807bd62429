// Slow work, done on threads of its own: loading, planning, and waiting for compilers.
//
// A client has one awaited task running at a time, and an account never gets all the threads. A
// task starts by taking one of a few planning slots (slots.h), which bounds the processors that
// planning takes. Compilers have slots of their own, and serve the task's requester.
#pragma once

#include <pthread.h>

#include "daemon/base/fair_semaphore.h"
#include "daemon/worker/state.h"

// The owner of the tuner's tasks, which is no client. They are background work.
#define OWNER_TUNER UINT64_MAX

struct client;

struct task {
    uint64_t owner; // A client's id.
    // On the main thread. May be NULL. A task that is not wanted does not start. If it has started
    // and its client has gone, it is cancelled: it compiles nothing more.
    bool (*is_wanted)(struct task *task);
    void (*run)(struct task *task);    // On another thread.
    void (*finish)(struct task *task); // On the main thread, whether it ran or not.
    bool background;                   // Nobody waits for it.

    struct tasks *tasks;
    struct client *client;
    struct requester requester;
    struct ticket planning;
    pthread_t thread;
    TAILQ_ENTRY(task) link;
    _Atomic bool done;
};

#define CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

struct tasks *tasks_new(struct worker *worker);
// None may be left.
void tasks_free(struct tasks *tasks);
void tasks_add(struct tasks *tasks, struct task *task);
// Finishes those that are done, and starts those that can start.
void tasks_advance(struct tasks *tasks);
bool tasks_idle(const struct tasks *tasks);

// Notes that this client waits for an unfinished task, which becomes its own if that is faster.
void task_await(struct task *task, uint64_t client_id);
// The task that this thread runs.
struct task *task_current(void);
// On a task's thread, before it waits for compilers or the device: gives up its planning slot.
void task_end_planning(void);
