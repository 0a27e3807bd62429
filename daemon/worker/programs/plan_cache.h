// A program's cache of plans: one for each plan key (planning.h) that its jobs have met.
//
// A model's first job, and any job of a new size, need not wait for all of its kernels. It gets a
// provisional plan, in which the interpreter stands in for the missing kernels. The final plan is
// built in the background, and replaces it.
#pragma once

#include "daemon/worker/core/wait_queue.h"
#include "daemon/worker/execution/executable.h"
#include "daemon/worker/programs/planning.h"

struct cached_plan {
    struct program *program;
    unsigned users;
    struct text key;
    int64_t slots;  // The plan is for a batch of this many jobs. 0 for a job alone.
    bool is_bucket; // Its key has padded axes.
    size_t limit;   // It is built only if its constants take no more bytes.

    enum { PLAN_BUILDING, PLAN_BUILT, PLAN_FAILED } state;
    struct wait_queue waiters; // Woken when building ends.
    struct error error;
    size_t constant_bytes; // Known even if there was no room for the constants.

    // Once it is built.
    struct executable *executable;
    struct stage stage; // How the stage ends. Its `results` are gone.
    size_t host_bytes;  // What the executable takes, apart from its constants.
    size_t bytes;       // With its share of the constants, as last measured.

    bool is_provisional;
    bool is_refinement;   // It was begun to replace a provisional or an untuned plan.
    bool is_first;        // It was begun before its program had given a result.
    unsigned refinements; // Of a provisional plan: how often its final plan has been begun.

    unsigned failed_batches;   // In a row.
    bool speculative;          // It was begun before any job asked for it.
    uint64_t tuner_generation; // When it was built.
    struct plan_build *build;
    struct task task;
    TAILQ_ENTRY(cached_plan) link;
};

// Finds the plan or starts building it, for a job alone. The program must outlive the use. The plan
// may be provisional only if the job `will_run` it.
struct cached_plan *plan_cache_acquire(struct program *program, const struct text *key,
                                       struct worker_client *client, bool will_run);
// If the plan is provisional, starts building the final one, unless that is under way.
void plan_cache_refine(struct cached_plan *cached, struct worker_client *client);
// The plan for a batch if it is built, and else NULL. A missing plan is begun if it is `wanted`.
struct cached_plan *plan_cache_acquire_batch(struct program *program, const struct text *key,
                                             int64_t slots, struct worker_client *client,
                                             bool wanted);
// Accepts NULL.
void plan_cache_release(struct cached_plan *cached);
// Drops the plans that are not in use. False if that frees nothing.
bool plan_cache_evict(struct program *program);
