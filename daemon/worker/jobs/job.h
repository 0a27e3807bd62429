// What all kinds of job have in common. state.h shows a job's states, and kind.h its kinds.
#pragma once

#include "daemon/worker/execution/commands.h"
#include "daemon/worker/jobs/kind.h"
#include "daemon/worker/jobs/operand.h"
#include "daemon/worker/jobs/state.h"
#include "daemon/worker/programs/lease.h"
#include "daemon/worker/programs/plan_cache.h"

TAILQ_HEAD(job_list, job);

// All of a worker's jobs.
struct jobs {
    struct worker *worker;
    struct memory_manager *memory;
    struct job_list all;       // In the order of their arrival.
    struct job_list woken;     // Those that may be able to move on.
    struct job_list deadlines; // Those that have a deadline, soonest first.
};

// What the job's order names (references.h), and which of it is input and output.
struct job_operands {
    struct operand *given, *inputs, *outputs;
    size_t given_count, input_count, output_count;
    LIST(struct claim *) claims;
    LIST(struct shared_memory *) shared;

    // For large outputs that the client gave no place: its spill region, and else a new memfd.
    struct shared_memory *spill;
    int overflow_fd;
    char *overflow;
    size_t overflow_size;
};

// The job's memory, in bytes, as its client and account are charged.
struct job_charges {
    size_t device;
    size_t kept; // The part of `device` that outlasts the present stage.

    // Host memory, which host_memory.h admits.
    size_t order;             // The server's message that brought the job.
    size_t untouched_shared;  // Pages of shared memory that the job will fault in.
    size_t untouched_buffers; // Pages of device blocks that it will fault in, on a CPU.
};

// The job's places in the queues of scheduling/, which alone changes them.
struct job_scheduling {
    int class;
    TAILQ_ENTRY(job) run_queue_link;

    enum { LOCKS_WANTED, LOCKS_HELD, LOCKS_RELEASED } locks;
    bool stalled; // The job is held or its program is loading, or it waits behind such a job.
    // While the job waits for another account's lock: when the wait began, and when to try again.
    uint64_t blocked_ns, retry_ns;
    TAILQ_ENTRY(job) blocked_link;

    bool in_memory_queue; // It awaits memory, or did and keeps its place while it tries again.
    unsigned rebuilds;    // Of its plan, after there was no room for the constants.
    TAILQ_ENTRY(job) memory_link;

    bool runs_alone;             // It may not join a batch.
    struct batch_window *window; // While it is ready and could join one.
    struct batch *batch;
    TAILQ_ENTRY(job) window_link;
};

// Slow work for a job. It outlives a job that is aborted meanwhile, so it owns all that it uses.
struct job_task {
    struct task task;
    struct job *job; // NULL once the job has ended.
    struct error error;
    // On the main thread: hands the result to `job`, if there is one, and frees the task.
    void (*deliver)(struct job_task *task);
};

struct job {
    const struct job_kind *kind;
    enum job_state state;
    struct jobs *jobs;
    struct worker_client *client;
    Cld__Order *order;
    const Cld__Submit *submit;
    struct arena arena;
    struct error error;

    struct lease *lease;      // If its order names a program.
    struct program *program;  // Once it is checked, if it needs plans.
    struct text plan_key;     // Of its present stage.
    struct cached_plan *plan; // Likewise. It holds none while it awaits memory.
    struct job_task *task;
    uint64_t waited_ns; // For tasks, as sampled for the reports of progress.

    struct job_operands operands;
    struct workspace workspace;
    struct commands commands;
    struct job_charges charges;
    struct job_scheduling scheduling;

    // For its completion.
    uint64_t queued_ns, started_ns, deadline_ns, device_ns;
    uint32_t batch_size;
    struct text text; // An explanation, or what its kernels printed.
    LIST(Cld__Verdict *) verdicts;

    struct waiter waiter;
    bool woken;
    TAILQ_ENTRY(job) link, woken_link, deadline_link;
};

void jobs_init(struct jobs *jobs, struct memory_manager *memory);

// Takes the order. The job is HELD.
struct job *job_new(struct jobs *jobs, const struct job_kind *kind, struct worker_client *client,
                    Cld__Order *taken);
// For a job that is DONE, and has left the scheduler's queues.
void job_free(struct job *job);

// The one way in which a job's state changes.
void job_enter(struct job *job, enum job_state state);
// Has the main loop look at the job again. Jobs never move from within each other, so a chain of
// them needs no recursion.
void job_wake(struct job *job);
// Takes the first job out of the list of woken jobs. NULL if there is none.
struct job *jobs_next_woken(struct jobs *jobs);
// Does nothing once all of the job's commands are enqueued.
void job_abort(struct job *job, cld_status status, const char *message);

// The job is AWAITING_TASK until the task has run, and then takes on the task's error.
void job_start_task(struct job *job, struct job_task *task);
void job_release_plan(struct job *job);

// How long the job's present stage is likely to take on the device.
double job_seconds(const struct job *job);
// Counts time on the device, and aborts a job that has had too much.
void job_add_time(struct job *job, uint64_t device_ns);

static inline bool job_in_batch(const struct job *job) {
    return job->state == JOB_BATCHED || job->state == JOB_BATCH_DRAINING;
}

static inline bool job_prints(const struct job *job) {
    return job->kind->prints && job->kind->prints(job);
}

static inline const struct device_info *job_device(const struct job *job) {
    return device_info(job->jobs->worker->device);
}
