#include "daemon/worker/programs/plan_cache.h"

#include <stdlib.h>
#include <string.h>

#include "proto/unpack.h"

enum { MAX_CACHED_PLANS = 512, MAX_PREFETCHED_PLANS = 48, MAX_SPECULATIVE_BUILDS = 16 };
// A program's plans may take CACHED_BYTES, and the constants of its largest plan a few times over,
// since small and large shapes pack weights in different ways. The latest few stay in any case.
enum { CACHED_BYTES = 64 << 20, WEIGHT_LAYOUTS = 3, MIN_CACHED_PLANS = 4 };
// About what a driver keeps for a launch's own kernel object.
enum { LAUNCH_BYTES = 1 << 10 };

// What a task builds. It is kept apart from the cached plan, which the main thread reads meanwhile.
struct plan_build {
    struct stage stage;
    struct executable *executable;
    struct error error;
    size_t constant_bytes;
};

// The cache

static void discard(struct cached_plan *cached) {
    TAILQ_REMOVE(&cached->program->plans, cached, link);
    executable_free(cached->executable);
    message_free(cached->stage.call);
    text_deinit(&cached->key);
    free(cached);
}

static bool is_unused(const struct cached_plan *cached) {
    return !cached->users && cached->state != PLAN_BUILDING;
}

// A constant counts in equal parts for all the plans that hold it.
static size_t bytes_of(const struct cached_plan *cached) {
    const struct executable *executable = cached->executable;
    size_t bytes = cached->key.length + cached->host_bytes;
    for (size_t i = 0; executable && i < executable->plan.buffers.count; i++) {
        const struct constant *constant = executable->constants[i];
        if (constant) bytes += constant->size / constant->references;
    }
    return bytes;
}

static size_t byte_limit(const struct program *program) {
    size_t largest = 0;
    const struct cached_plan *cached;
    TAILQ_FOREACH (cached, &program->plans, link)
        if (cached->state == PLAN_BUILT) largest = MAX(largest, cached->constant_bytes);
    return CACHED_BYTES + WEIGHT_LAYOUTS * largest;
}

// Prefetched plans serve about one job each, and so get only a part of the room.
static void trim(struct program *program) {
    size_t count = 0, prefetched = 0, bytes = 0, limit = byte_limit(program);
    for (struct cached_plan *cached = TAILQ_FIRST(&program->plans), *older; cached;
         cached = older) {
        older = TAILQ_NEXT(cached, link);
        bool is_prefetched = cached->speculative && !cached->slots;
        bool fits =
            count < MAX_CACHED_PLANS && (!is_prefetched || prefetched < MAX_PREFETCHED_PLANS);
        if (fits) bytes += bytes_of(cached);
        fits &= bytes <= limit || count < MIN_CACHED_PLANS;
        if (!fits && is_unused(cached)) {
            discard(cached);
        } else {
            count++;
            prefetched += is_prefetched;
        }
    }
}

// A newer plan with the same key hides an older one, which running jobs go on using. A batch's plan
// that failed is found too, so that it is not tried again for every job.
static struct cached_plan *find(struct program *program, const struct text *key, int64_t slots) {
    struct cached_plan *cached, *unfinished = NULL;
    TAILQ_FOREACH (cached, &program->plans, link) {
        if (cached->key.length != key->length || cached->slots != slots ||
            memcmp(text_string(&cached->key), text_string(key), key->length) != 0)
            continue;
        if (cached->state == PLAN_BUILT) return cached;
        if (cached->task.requester.cancelled) continue;
        if (!cached->error.status || slots) unfinished = cached;
    }
    return unfinished;
}

static void promote(struct cached_plan *cached) {
    TAILQ_REMOVE(&cached->program->plans, cached, link);
    TAILQ_INSERT_HEAD(&cached->program->plans, cached, link);
}

// Building

static void run_build(struct task *task) {
    struct cached_plan *cached = CONTAINER(task, struct cached_plan, task);
    struct program *program = cached->program;
    struct plan_build *build = cached->build;
    struct plan plan = {0};
    program_plan(program, &cached->key, cached->slots, &build->stage, &plan, NULL, &build->error);
    build->constant_bytes = plan.constant_bytes;
    if (plan.constant_bytes > cached->limit)
        error_set(&build->error, CLD_OVER_QUOTA,
                  "the job needs %zu bytes of device memory for constants; the device_memory quota "
                  "is %zu",
                  plan.constant_bytes, cached->limit);
    if (!build->error.status)
        build->executable =
            executable_new(program->programs->side_stream, &plan,
                           program->programs->memory->constants, &program->setup, &build->error);
    plan_deinit(&plan);
}

static void finish_build(struct task *task) {
    struct cached_plan *cached = CONTAINER(task, struct cached_plan, task);
    struct program *program = cached->program;
    struct plan_build *build = cached->build;
    cached->state = build->executable ? PLAN_BUILT : PLAN_FAILED;
    cached->executable = build->executable;
    cached->error = build->error;
    cached->stage = build->stage;
    cached->constant_bytes = build->constant_bytes;
    free(build);
    if (cached->state == PLAN_BUILT) {
        const struct plan *plan = &cached->executable->plan;
        cached->host_bytes = arena_bytes(&plan->arena) + LAUNCH_BYTES * plan->launches.count;
        program->programs->worker->counters.plans++;
    }
    program->speculative_builds -= cached->speculative;
    promote(cached);

    cached->users++;
    wait_queue_wake_all(&cached->waiters);
    plan_cache_release(cached);
    trim(program);
    program->programs->memory->may_have_freed = true;
    program_unref(program);
}

static struct cached_plan *start_build(struct program *program, const struct text *key,
                                       struct worker_client *client, struct cached_plan wanted) {
    struct cached_plan *cached = duplicate(&wanted, sizeof wanted);
    cached->program = program_ref(program);
    text_add_bytes(&cached->key, key->characters, key->length);
    cached->state = PLAN_BUILDING;
    TAILQ_INIT(&cached->waiters);
    cached->tuner_generation = tuner_generation(program->programs->tuner);
    cached->build = allocate(1, sizeof *cached->build);
    cached->task.run = run_build;
    cached->task.finish = finish_build;
    TAILQ_INSERT_HEAD(&program->plans, cached, link);
    tasks_add(program->programs->worker->tasks, &cached->task, client);
    return cached;
}

// Each plan that is being built holds a reference to its program.
static bool is_still_loaded(struct task *task) {
    const struct program *program = CONTAINER(task, struct cached_plan, task)->program;
    return program->references > program->speculative_builds;
}

static void start_speculative_build(struct program *program, const struct text *key,
                                    struct worker_client *client, int64_t slots) {
    if (program->speculative_builds == MAX_SPECULATIVE_BUILDS) return;
    program->speculative_builds++;
    start_build(program, key, client,
                (struct cached_plan){.slots = slots,
                                     .limit = client->account->limit,
                                     .speculative = true,
                                     .task = {is_still_loaded, .background = true}});
}

// Using

// If the tuner has since found a faster kernel, the plan is built again. No job waits for that.
static struct cached_plan *use(struct cached_plan *cached) {
    promote(cached);
    cached->users++;
    uint64_t generation = tuner_generation(cached->program->programs->tuner);
    if (cached->state == PLAN_BUILT && cached->tuner_generation != generation) {
        cached->tuner_generation = generation;
        start_build(cached->program, &cached->key, NULL,
                    (struct cached_plan){.slots = cached->slots, .limit = cached->limit});
    }
    return cached;
}

static bool has_users(struct task *task) {
    return CONTAINER(task, struct cached_plan, task)->users;
}

struct cached_plan *plan_cache_acquire(struct program *program, const struct text *key,
                                       struct worker_client *client) {
    struct cached_plan *cached = find(program, key, 0);
    if (!cached)
        cached =
            start_build(program, key, client,
                        (struct cached_plan){.limit = client->account->limit, .task = {has_users}});
    else if (cached->state == PLAN_BUILDING) task_await(&cached->task, client);
    return use(cached);
}

struct cached_plan *plan_cache_acquire_batch(struct program *program, const struct text *key,
                                             int64_t slots, struct worker_client *client,
                                             bool wanted) {
    struct cached_plan *cached = find(program, key, slots);
    if (!cached && wanted) start_speculative_build(program, key, client, slots);
    return cached && cached->state == PLAN_BUILT ? use(cached) : NULL;
}

void plan_cache_prefetch(struct program *program, const struct text *key,
                         struct worker_client *client) {
    if (!find(program, key, 0)) start_speculative_build(program, key, client, 0);
}

void plan_cache_release(struct cached_plan *cached) {
    if (!cached || --cached->users) return;
    if (cached->state == PLAN_FAILED && !(cached->slots && cached->error.status)) discard(cached);
}

bool plan_cache_evict(struct program *program) {
    bool freed = false;
    for (struct cached_plan *cached = TAILQ_FIRST(&program->plans), *next; cached; cached = next) {
        next = TAILQ_NEXT(cached, link);
        if (!is_unused(cached)) continue;
        freed |= cached->state == PLAN_BUILT;
        discard(cached);
    }
    return freed;
}
