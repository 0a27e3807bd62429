#include "daemon/worker/programs/plan_cache.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/onnx/shape_inference.h"
#include "daemon/worker/programs/new_sizes.h"
#include "proto/unpack.h"

enum { MAX_CACHED_PLANS = 512, MAX_SPECULATIVE_BUILDS = 16 };
// A program's plans may take CACHED_BYTES, and the constants of its largest plan a few times over,
// since small and large shapes pack weights in different ways. The latest few stay in any case.
enum { CACHED_BYTES = 64 << 20, WEIGHT_LAYOUTS = 3, MIN_CACHED_PLANS = 4 };
// About what a driver keeps for a launch's own kernel object.
enum { LAUNCH_BYTES = 1 << 10 };
// If a final plan fails this often, jobs wait for it and so learn why.
enum { MAX_REFINEMENTS = 3 };

// What a task builds. It is kept apart from the cached plan, which the main thread reads meanwhile.
struct plan_build {
    struct compile_options options;
    struct stage stage;
    struct executable *executable;
    struct error error;
    size_t constant_bytes;
    bool awaited_interpreter;
    bool precedes_new_sizes; // It is a first plan of a program whose sizes can change.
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

// Measuring all plans takes as long as making one, and their shares of the constants change slowly.
static void measure_plans(struct program *program, size_t limit) {
    enum { PERIOD = 32 };
    size_t bytes = 0;
    struct cached_plan *cached;
    TAILQ_FOREACH (cached, &program->plans, link) bytes += cached->bytes;
    if (bytes <= limit && program->programs->worker->counters.plans % PERIOD) return;
    TAILQ_FOREACH (cached, &program->plans, link) cached->bytes = bytes_of(cached);
}

static void trim(struct program *program) {
    size_t count = 0, bytes = 0, limit = byte_limit(program);
    measure_plans(program, limit);
    for (struct cached_plan *cached = TAILQ_FIRST(&program->plans), *older; cached;
         cached = older) {
        older = TAILQ_NEXT(cached, link);
        bool fits = count < MAX_CACHED_PLANS;
        if (fits) bytes += cached->bytes;
        fits &= bytes <= limit || count < MIN_CACHED_PLANS;
        if (!fits && is_unused(cached)) discard(cached);
        else count++;
    }
}

static bool has_key(const struct cached_plan *cached, const struct text *key, int64_t slots) {
    return cached->key.length == key->length && cached->slots == slots &&
           !memcmp(text_string(&cached->key), text_string(key), key->length);
}

// Only general_kernel_offer gives the options a device.
static bool may_be_provisional(const struct cached_plan *cached) {
    return cached->state == PLAN_BUILDING ? cached->build->options.device != NULL
                                          : cached->is_provisional;
}

// Jobs can do without the plan of a batch or a bucket. If that fails, the failure is kept, so that
// the plan is not tried again for every job.
static bool keeps_failure(const struct cached_plan *cached) {
    cld_status status = cached->error.status;
    if (cached->slots) return status;
    return cached->is_bucket && (status == CLD_UNSUPPORTED || status == CLD_INVALID);
}

// A newer plan with the same key hides an older one, which running jobs go on using.
static struct cached_plan *find(struct program *program, const struct text *key, int64_t slots,
                                bool must_be_final) {
    struct cached_plan *cached, *unfinished = NULL, *provisional = NULL;
    TAILQ_FOREACH (cached, &program->plans, link) {
        if (!has_key(cached, key, slots) || (must_be_final && may_be_provisional(cached))) continue;
        if (cached->state == PLAN_BUILT && !cached->is_provisional) return cached;
        if (cached->state == PLAN_BUILT) provisional = cached;
        else if (!cached->task.requester.cancelled &&
                 (!cached->error.status || keeps_failure(cached)))
            unfinished = cached;
    }
    if (provisional && (unfinished || provisional->refinements < MAX_REFINEMENTS))
        return provisional;
    return unfinished;
}

// Drops the provisional plans that `final` replaces. Those in use are left for `trim`.
static void discard_provisional(const struct cached_plan *final) {
    for (struct cached_plan *cached = TAILQ_FIRST(&final->program->plans), *next; cached;
         cached = next) {
        next = TAILQ_NEXT(cached, link);
        if (cached->is_provisional && is_unused(cached) && has_key(cached, &final->key, 0))
            discard(cached);
    }
}

static void promote(struct cached_plan *cached) {
    TAILQ_REMOVE(&cached->program->plans, cached, link);
    TAILQ_INSERT_HEAD(&cached->program->plans, cached, link);
}

// Building

static void make_executable(void *context, struct target *target) {
    struct cached_plan *cached = context;
    struct program *program = cached->program;
    struct plan_build *build = cached->build;
    struct plan plan = {0};
    struct compile_options options = build->options;
    options.target = target;
    message_free(build->stage.call);
    build->stage = (struct stage){0};
    program_plan(program, &options, &cached->key, cached->slots, &build->stage, &plan, NULL,
                 &build->error);
    if (options.device && !options.is_first_plan)
        avoid_new_packing(program, &options, &cached->key, &build->stage, &plan);
    build->constant_bytes = plan.constant_bytes;
    build->awaited_interpreter = plan.is_provisional && options.fewest_interpreted;
    if (plan.constant_bytes > cached->limit)
        error_set(&build->error, CLD_OVER_QUOTA,
                  "the job needs %zu bytes of device memory for constants; the device_memory quota "
                  "is %zu",
                  plan.constant_bytes, cached->limit);
    self_test_plan(program->programs->self_test, &plan, target, &build->error);
    if (!build->error.status)
        build->executable =
            executable_new(program->programs->side_stream, &plan,
                           program->programs->memory->constants, &program->setup, &build->error);
    plan_deinit(&plan);
}

// A first plan may have counted on an interpreter that the driver then failed to build, or got
// wrong.
static void build_plan(struct cached_plan *cached) {
    struct plan_build *build = cached->build;
    struct self_test *self_test = cached->program->programs->self_test;
    build_for_tested_target(self_test, make_executable, cached, &build->error);
    if (build->executable || !build->awaited_interpreter) return;
    build->error = (struct error){0};
    build->options.is_compiled = cached->program->options.is_compiled;
    build_for_tested_target(self_test, make_executable, cached, &build->error);
}

static void run_build(struct task *task) {
    struct cached_plan *cached = CONTAINER(task, struct cached_plan, task);
    build_plan(cached);
    if (!cached->build->executable || !cached->build->precedes_new_sizes) return;
    compile_usual_products(cached->program, &cached->key);
    general_kernel_await(&cached->program->programs->general);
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
    if (cached->state == PLAN_BUILT) {
        const struct plan *plan = &cached->executable->plan;
        cached->is_provisional = plan->is_provisional && build->options.device;
        cached->is_first = build->options.is_first_plan;
        if (!cached->is_provisional && !cached->slots) discard_provisional(cached);
        program->has_last_stage |= cached->stage.is_last;
        cached->host_bytes = arena_bytes(&plan->arena) + LAUNCH_BYTES * plan->launches.count;
        program->programs->worker->counters.plans++;
    }
    cached->bytes = bytes_of(cached);
    free(build);
    program->speculative_builds -= cached->speculative;
    program->programs->worker->counters.provisional -= cached->is_refinement;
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
    struct arena arena = {0};
    cached->is_bucket = plan_key_unpack(&arena, key, program_block(program)->n_inputs).padded_axes;
    arena_deinit(&arena);
    cached->state = PLAN_BUILDING;
    TAILQ_INIT(&cached->waiters);
    cached->tuner_generation = tuner_generation(program->programs->tuner);
    cached->build = allocate(1, sizeof *cached->build);
    cached->build->options = program->options;
    cached->build->options.is_further_size = program->has_last_stage;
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

static struct cached_plan *start_speculative_build(struct program *program, const struct text *key,
                                                   struct worker_client *client, int64_t slots) {
    program->speculative_builds++;
    return start_build(program, key, client,
                       (struct cached_plan){.slots = slots,
                                            .limit = client->account->limit,
                                            .speculative = true,
                                            .task = {is_still_loaded, .background = true}});
}

// The interpreter takes as long to compile as several other kernels. It is begun beside the first
// plan of a model whose sizes can change, and that plan ends only when the interpreter is ready.
static bool expects_new_sizes(const struct cached_plan *cached) {
    const struct program *program = cached->program;
    if (program->has_last_stage) return true;
    struct arena arena = {0};
    bool has_stages =
        plan_key_unpack(&arena, &cached->key, program_block(program)->n_inputs).readbacks_size;
    arena_deinit(&arena);
    return has_stages || has_open_dims(program_block(program));
}

// A small graph has few kernels, and may as well wait for them.
static bool wants_quick_first_result(const struct program *program) {
    enum { MANY_OPERATORS = 32 };
    return !program->has_last_stage && !program->awaits_kernels &&
           program->model.node_count >= MANY_OPERATORS;
}

// For a plan whose task has not started. The interpreter sums in another order than the kernels do,
// so deterministic programs go without it. A simulator would take minutes to test it.
static void prepare_interpreter(struct cached_plan *cached, bool may_interpret) {
    struct program *program = cached->program;
    struct programs *programs = program->programs;
    if (programs->worker->settings->interpreter != INTERPRETER_AUTO ||
        device_info(programs->worker->device)->is_simulator ||
        programs->worker->settings->privacy || program->order->load->deterministic)
        return;
    bool is_hurried = may_interpret && wants_quick_first_result(program);
    bool sizes_change = expects_new_sizes(cached);
    cached->build->precedes_new_sizes = sizes_change && !program->has_last_stage;
    if (is_hurried || sizes_change)
        general_kernel_prepare(&programs->general, program->options.target);
    if (is_hurried) general_kernel_offer_first(&programs->general, &cached->build->options);
    if (may_interpret && program->has_last_stage)
        general_kernel_offer(&programs->general, &cached->build->options);
}

// Using

static void count_as_refinement(struct cached_plan *better) {
    better->is_refinement = true;
    better->program->programs->worker->counters.provisional++;
}

// If the tuner has since found a faster kernel, the plan is built again. No job waits for that.
static struct cached_plan *use(struct cached_plan *cached) {
    promote(cached);
    cached->users++;
    uint64_t generation = tuner_generation(cached->program->programs->tuner);
    if (cached->state == PLAN_BUILT && !cached->is_provisional &&
        cached->tuner_generation != generation) {
        cached->tuner_generation = generation;
        count_as_refinement(
            start_build(cached->program, &cached->key, NULL,
                        (struct cached_plan){.slots = cached->slots, .limit = cached->limit}));
    }
    return cached;
}

static bool has_users(struct task *task) {
    return CONTAINER(task, struct cached_plan, task)->users;
}

static bool has_provisional(const struct program *program, const struct text *key) {
    const struct cached_plan *cached;
    TAILQ_FOREACH (cached, &program->plans, link)
        if (cached->is_provisional && has_key(cached, key, 0)) return true;
    return false;
}

struct cached_plan *plan_cache_acquire(struct program *program, const struct text *key,
                                       struct worker_client *client, bool will_run) {
    struct cached_plan *cached = find(program, key, 0, !will_run);
    if (!cached) {
        bool has_failed = has_provisional(program, key);
        cached =
            start_build(program, key, client,
                        (struct cached_plan){.limit = client->account->limit, .task = {has_users}});
        prepare_interpreter(cached, will_run && !has_failed);
    } else if (cached->state == PLAN_BUILDING) {
        task_await(&cached->task, client);
    }
    return use(cached);
}

void plan_cache_refine(struct cached_plan *cached, struct worker_client *client) {
    if (!cached->is_provisional || find(cached->program, &cached->key, 0, true)) return;
    // A first job may have dozens of stages, and no second job need come to ask for the rest.
    size_t most = cached->is_first ? MAX_CACHED_PLANS / 2 : MAX_SPECULATIVE_BUILDS;
    if (cached->program->speculative_builds >= most) return;
    struct cached_plan *final = start_speculative_build(cached->program, &cached->key, client, 0);
    cached->refinements++;
    count_as_refinement(final);
    if (!cached->is_first) return;
    // All of a model's kernels would take the processors from its first result. They are compiled
    // even if the client has left by then, or a program that runs once would never get them.
    final->task.awaits_lull = true;
    final->task.is_wanted = NULL;
}

struct cached_plan *plan_cache_acquire_batch(struct program *program, const struct text *key,
                                             int64_t slots, struct worker_client *client,
                                             bool wanted) {
    struct cached_plan *cached = find(program, key, slots, true);
    if (!cached && wanted && program->speculative_builds < MAX_SPECULATIVE_BUILDS)
        start_speculative_build(program, key, client, slots);
    return cached && cached->state == PLAN_BUILT ? use(cached) : NULL;
}

void plan_cache_release(struct cached_plan *cached) {
    if (!cached || --cached->users) return;
    if (cached->state == PLAN_FAILED && !keeps_failure(cached)) discard(cached);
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
