// What the parts of a worker share.
//
// One thread, the main one, owns all of this state and enqueues every job's commands. It never
// waits for the compiler, and for the device only a moment. Tasks (tasks.h) plan and compile on
// other threads, and each lane's waiter watches the device; both report back through `wakeup`.
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "daemon/base/clock.h"
#include "daemon/compiler/codegen/target.h"
#include "daemon/device/device.h"
#include "daemon/worker/staging.h"
#include "proto/channel.h"

struct worker {
    const struct worker_settings *settings;
    struct device *device;
    struct target target; // To compile for it, use worker_target.
    pthread_mutex_t vetting;
    bool vetted;
    struct channel link;
    int wakeup; // An eventfd.
    Cld__Counters counters, reported;
    uint64_t busy_ns; // It becomes a counter only with a notice, since it changes with every slice.
    bool usage_changed;
    uint64_t usage_due_ns;
    uint64_t nonce;         // For the next job. It starts at random.
    uint64_t plans_checked; // See pressure_check_plans.
    size_t pinned_bytes;
    size_t mappings; // Of shared memory and of constants.

    struct pool *pool;
    struct constants *constants;
    struct staging staging;
    struct tasks *tasks;
    struct scheduler *scheduler;
    struct tuner *tuner;
    TAILQ_HEAD(, account) accounts;
    TAILQ_HEAD(, client) clients;
    // Each has a digest of its own. The most recently used come first.
    TAILQ_HEAD(program_list, program) programs;
    TAILQ_HEAD(job_list, job) jobs, woken;
    const struct job *suspect; // The one that has the device to itself.
    uint64_t notified_ns;
    struct job *crowded;       // The one that waits for room on the device.
    struct job_list blocked;   // Those that wait for another account's job on a tensor.
    struct job_list deadlines; // Those that have one, soonest first.
};

// For tasks, since it may wait for the vendor's kernels to be vetted.
const struct target *worker_target(struct worker *worker);
// Counts one more. Linux allows a process about 65,000, and threads and malloc need some.
bool worker_add_mapping(struct worker *worker, struct error *error);
// From any thread.
void worker_wake(struct worker *worker);
// `fd` is borrowed, or -1.
void worker_notify(struct worker *worker, Cld__Notice *notice, int fd);
void worker_reply(struct worker *worker, uint64_t client, Cld__Reply *reply, int fd);
// The device cannot be trusted any more, and only a new process can use it.
_Noreturn void worker_give_up(struct worker *worker, const struct error *error);

void start_thread(struct worker *worker, pthread_t *thread, void *(*run)(void *), void *argument);
