// Slow work, done on threads of its own.
//
// Each owner has one task running at a time, so no client's compiling keeps another's waiting.
#pragma once

#include <pthread.h>

#include "daemon/worker/state.h"

// Owners that are no clients. Several threads can plan ahead at once.
#define OWNER_TUNER UINT64_MAX
#define OWNER_FORESIGHT(turn) (UINT64_MAX - 1 - (turn) % 8)

struct task {
    uint64_t owner;
    bool (*is_wanted)(struct task *task); // On the main thread, before it runs. May be NULL.
    void (*run)(struct task *task);       // On another thread.
    void (*finish)(struct task *task);    // On the main thread, whether it ran or not.
    struct tasks *tasks;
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
