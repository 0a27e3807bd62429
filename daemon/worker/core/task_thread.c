#include "daemon/worker/core/task_thread.h"

#include <semaphore.h>
#include <stdlib.h>

struct task_thread {
    pthread_t thread;
    sem_t has_order;
    void (*run)(void *argument); // NULL ends the thread.
    void *argument;
};

static void *serve(void *context) {
    struct task_thread *thread = context;
    for (;;) {
        if (sem_wait(&thread->has_order)) continue; // A signal has interrupted it.
        if (!thread->run) return NULL;
        thread->run(thread->argument);
    }
}

struct task_thread *task_thread_new(struct worker *worker) {
    struct task_thread *thread = allocate(1, sizeof *thread);
    sem_init(&thread->has_order, false, 0);
    worker_start_thread(worker, &thread->thread, serve, thread);
    return thread;
}

void task_thread_free(struct task_thread *thread) {
    if (!thread) return;
    task_thread_run(thread, NULL, NULL);
    pthread_join(thread->thread, NULL);
    sem_destroy(&thread->has_order);
    free(thread);
}

void task_thread_run(struct task_thread *thread, void (*run)(void *argument), void *argument) {
    thread->run = run;
    thread->argument = argument;
    sem_post(&thread->has_order);
}
