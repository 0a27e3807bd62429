#include "daemon/worker/scheduling/batch_window.h"

enum { WINDOW_NS = 300000, WINDOW_PER_MEMBER_NS = 15000, BACKOFF_BATCHES = 16 };

void batch_window_add(struct job *job) {
    struct program *program = job->program;
    if (!program->batch_window) {
        program->batch_window = allocate(1, sizeof *program->batch_window);
        TAILQ_INIT(&program->batch_window->jobs);
    }
    struct batch_window *window = job->scheduling.window = program->batch_window;
    TAILQ_INSERT_TAIL(&window->jobs, job, scheduling.window_link);
    window->count++;
    window->returned++;
}

void batch_window_remove(struct job *job) {
    struct batch_window *window = job->scheduling.window;
    if (!window) return;
    TAILQ_REMOVE(&window->jobs, job, scheduling.window_link);
    window->count--;
    job->scheduling.window = NULL;
}

void batch_window_expect(struct batch_window *window, size_t members, uint64_t now) {
    window->expected = window->backoff ? 0 : members;
    window->backoff -= window->backoff > 0;
    window->returned = 0;
    window->until_ns = now + WINDOW_NS + members * WINDOW_PER_MEMBER_NS;
}

static bool is_launch_bound(const struct batch_window *window) {
    enum { WORK_PER_OVERHEAD = 3 };
    if (window->count >= MAX_BATCH_SIZE) return false;
    double work = 0;
    const struct job *job;
    TAILQ_FOREACH (job, &window->jobs, scheduling.window_link)
        work += job->plan->executable->cost.work;
    return work < WORK_PER_OVERHEAD * TAILQ_FIRST(&window->jobs)->plan->executable->cost.overhead;
}

bool batch_window_stays_open(struct batch_window *window, unsigned runs, uint64_t now,
                             uint64_t *retry_ns) {
    if (!is_launch_bound(window)) return false;
    if (runs) return true;
    if (window->returned < window->expected && now < window->until_ns) {
        *retry_ns = window->until_ns;
        return true;
    }
    if (2 * window->returned < window->expected) window->backoff = BACKOFF_BATCHES;
    window->expected = 0;
    return false;
}
