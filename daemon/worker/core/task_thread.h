// A thread that runs one function after another. A new thread costs a tenth of a small plan's time.
#pragma once

#include "daemon/worker/core/context.h"

struct task_thread *task_thread_new(struct worker *worker);
// Waits for the function that it runs, if any. Accepts NULL.
void task_thread_free(struct task_thread *thread);
// The thread's previous function must have started. `run` starts once that function has returned.
void task_thread_run(struct task_thread *thread, void (*run)(void *argument), void *argument);
