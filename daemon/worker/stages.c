#include "daemon/worker/stages.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/compile.h"
#include "daemon/worker/admission.h"
#include "daemon/worker/tuner.h"
#include "proto/unpack.h"

enum { MAX_CACHED_STAGES = 512, MAX_FORESEEN_STAGES = 48, LEFT_OUT = -1 };
// A program's stages may take this many bytes, and the constants of its largest a few times over,
// since small and large shapes pack weights in different ways. The latest few stay in any case.
enum { CACHED_BYTES = 64 << 20, WEIGHT_LAYOUTS = 3, LEAST_CACHED_STAGES = 4 };
// About what a driver keeps for a launch's own kernel object.
enum { LAUNCH_BYTES = 1 << 10 };

// What a task builds, out of the way of jobs that use the stage meanwhile.
struct stage_draft {
    struct stage stage;
    struct executable *executable;
    struct error error;
    size_t fixed_size;
};

void stage_key_add_input(struct text *key, const struct shape *shape) {
    int64_t rank = shape ? shape->rank : LEFT_OUT;
    text_add_bytes(key, &rank, sizeof rank);
    if (shape) text_add_bytes(key, shape->dims, rank * sizeof *shape->dims);
}

struct plan_key stage_key_read(struct arena *arena, const struct text *key, size_t inputs) {
    const struct shape **shapes = ARENA_NEW(arena, const struct shape *, inputs);
    const int64_t *word = (const int64_t *)key->characters;
    size_t used = 0;
    for (size_t i = 0; i < inputs; i++) {
        int64_t rank = word[used++];
        if (rank == LEFT_OUT) continue;
        struct shape *shape = ARENA_NEW(arena, struct shape, 1);
        while (shape->rank < rank) shape->dims[shape->rank++] = word[used++];
        shapes[i] = shape;
    }
    used *= sizeof *word;
    return (struct plan_key){shapes, text_string(key) + used, key->length - used};
}

static bool make_plan(const struct program *program, const struct text *key, int64_t slots,
                      struct stage *stage, struct plan *plan, struct text *listing,
                      struct error *error) {
    struct graph graph = {0};
    struct plan_key given = stage_key_read(&graph.arena, key, program_block(program)->n_inputs);
    given.slots = slots;
    bool planned = lower_stage(&graph, &program->model, &given, stage) &&
                   plan_init(plan, &graph, &stage->results, &program->options,
                             listing ? &(struct listing){listing} : NULL);
    if (!planned) *error = graph.error;
    else if (slots && !stage->is_last)
        planned = error_set(error, CLD_UNSUPPORTED,
                            "%s has a shape or a course that depends on data", graph.label);
    stage->call = planned && stage->call ? message_copy(&stage->call->base) : NULL;
    graph_deinit(&graph);
    return planned;
}

static void explain_batching(const struct program *program, const struct text *key,
                             struct text *text) {
    const Cld__Load *load = program->order->load;
    struct error reason = {0};
    struct plan plan = {0};
    if (program->batching.obstacle)
        error_set(&reason, CLD_UNSUPPORTED, "%s", program->batching.obstacle);
    else make_plan(program, key, 2, &(struct stage){0}, &plan, NULL, &reason);
    plan_deinit(&plan);
    if (reason.status) {
        text_add(text, "Jobs do not batch: %s.\n", reason.message);
        return;
    }
    text_add(text, "Jobs batch if their shapes are equal");
    if (load->batching == CLD__BATCHING__BATCHING_DECLARED)
        text_add(text, ", with their rows padded");
    if (*load->padded_dimension) text_add(text, ", with \"%s\" padded", load->padded_dimension);
    text_add(text, ".\n");
}

void stage_explain(const struct program *program, const struct text *key, uint32_t parts,
                   struct text *text, struct error *error) {
    struct stage stage = {0};
    struct plan plan = {0};
    if (make_plan(program, key, 0, &stage, &plan, parts & CLD_EXPLAIN_GRAPH ? text : NULL, error)) {
        if (parts & CLD_EXPLAIN_PLAN) plan_print(text, &plan);
        if (parts & CLD_EXPLAIN_KERNELS) plan_print_kernels(text, &plan);
        if (stage.call)
            text_add(text,
                     "Then comes the kernel %s. The rest is planned when a job gets this far.\n",
                     stage.call->kernel);
        else if (!stage.is_last)
            text_add(text, "The rest depends on data, and is planned when a job gets this far.\n");
        if (parts & CLD_EXPLAIN_BATCHING) explain_batching(program, key, text);
    }
    message_free(stage.call);
    plan_deinit(&plan);
}

static void build(struct task *task) {
    struct prepared_stage *stage = CONTAINER(task, struct prepared_stage, task);
    struct program *program = stage->program;
    struct stage_draft *draft = stage->draft;
    struct plan plan = {0};
    make_plan(program, &stage->key, stage->slots, &draft->stage, &plan, NULL, &draft->error);
    draft->fixed_size = plan.constant_bytes;
    if (plan.constant_bytes > stage->limit)
        error_set(&draft->error, CLD_OVER_QUOTA,
                  "the job needs %zu bytes of device memory for constants; the device_memory quota "
                  "is %zu",
                  plan.constant_bytes, stage->limit);
    if (!draft->error.status)
        draft->executable = executable_new(program->worker, &plan, program->worker->constants,
                                           &program->setup, &draft->error);
    plan_deinit(&plan);
}

static void discard(struct prepared_stage *stage) {
    TAILQ_REMOVE(&stage->program->stages, stage, link);
    executable_free(stage->executable);
    message_free(stage->call);
    text_deinit(&stage->key);
    free(stage);
}

static bool is_unused(const struct prepared_stage *stage) {
    return !stage->users && !stage->building;
}

static bool has_users(struct task *task) {
    struct prepared_stage *stage = CONTAINER(task, struct prepared_stage, task);
    return stage->users;
}

// Each stage that is being built holds a reference to its program.
static bool is_still_loaded(struct task *task) {
    const struct program *program = CONTAINER(task, struct prepared_stage, task)->program;
    return program->references > program->expected_count;
}

// A constant counts in equal parts for all the plans that hold it.
static size_t stage_bytes(const struct prepared_stage *stage) {
    const struct executable *executable = stage->executable;
    size_t bytes = stage->key.length + stage->host_bytes;
    for (size_t i = 0; executable && i < executable->plan.buffers.count; i++) {
        const struct constant *constant = executable->constants[i];
        if (constant) bytes += constant->size / constant->references;
    }
    return bytes;
}

static size_t byte_limit(const struct program *program) {
    size_t largest = 0;
    const struct prepared_stage *stage;
    TAILQ_FOREACH (stage, &program->stages, link)
        if (stage->executable) largest = MAX(largest, stage->fixed_size);
    return CACHED_BYTES + WEIGHT_LAYOUTS * largest;
}

// Stages that were foreseen serve about one job each, and so get only a part of the room.
static void evict(struct program *program) {
    size_t count = 0, foreseen = 0, bytes = 0, limit = byte_limit(program);
    for (struct prepared_stage *stage = TAILQ_FIRST(&program->stages), *older; stage;
         stage = older) {
        older = TAILQ_NEXT(stage, link);
        bool passing = stage->expected && !stage->slots;
        bool fits = count < MAX_CACHED_STAGES && (!passing || foreseen < MAX_FORESEEN_STAGES);
        if (fits) bytes += stage_bytes(stage);
        fits &= bytes <= limit || count < LEAST_CACHED_STAGES;
        if (!fits && is_unused(stage)) {
            discard(stage);
        } else {
            count++;
            foreseen += passing;
        }
    }
}

// A newer stage with the same key hides an older one, which jobs under way go on using. A stage for
// batches that has failed stays, so that it is not tried for every job.
static struct prepared_stage *find(struct program *program, const struct text *key, int64_t slots) {
    struct prepared_stage *stage, *unfinished = NULL;
    TAILQ_FOREACH (stage, &program->stages, link) {
        if (stage->key.length != key->length || stage->slots != slots ||
            memcmp(text_string(&stage->key), text_string(key), key->length) != 0)
            continue;
        if (stage->executable) return stage;
        if (stage->task.requester.cancelled) continue;
        if (!stage->error.status || slots) unfinished = stage;
    }
    return unfinished;
}

static void promote(struct prepared_stage *stage) {
    TAILQ_REMOVE(&stage->program->stages, stage, link);
    TAILQ_INSERT_HEAD(&stage->program->stages, stage, link);
}

static void finish_building(struct task *task) {
    struct prepared_stage *stage = CONTAINER(task, struct prepared_stage, task);
    struct program *program = stage->program;
    struct stage_draft *draft = stage->draft;
    stage->executable = draft->executable;
    stage->error = draft->error;
    stage->is_last = draft->stage.is_last;
    stage->call = draft->stage.call;
    stage->readback = draft->stage.readback;
    stage->readback_size = draft->stage.readback_size;
    stage->fixed_size = draft->fixed_size;
    if (stage->executable) {
        struct plan *plan = &stage->executable->plan;
        stage->cost = plan_cost(&program->worker->target, plan);
        stage->estimates = estimates_new(&plan->arena, &program->worker->target,
                                         plan->launches.items, plan->launches.count);
        stage->host_bytes = arena_bytes(&plan->arena) + LAUNCH_BYTES * plan->launches.count;
    }
    program->worker->counters.plans += stage->executable != NULL;
    program->expected_count -= stage->expected;
    free(draft);
    promote(stage);

    stage->users++;
    stage->building = false;
    jobs_wake(program->worker, stage);
    stage_release(stage);
    evict(program);
    admission_wake(program->worker);
    program_unref(program);
}

static struct prepared_stage *start_building(struct program *program, const struct text *key,
                                             struct prepared_stage wanted) {
    struct prepared_stage *stage = duplicate(&wanted, sizeof wanted);
    stage->program = program_ref(program);
    text_add_bytes(&stage->key, key->characters, key->length);
    stage->building = true;
    stage->tuned = tuner_generation(program->worker->tuner);
    stage->draft = allocate(1, sizeof *stage->draft);
    stage->task.run = build;
    stage->task.finish = finish_building;
    TAILQ_INSERT_HEAD(&program->stages, stage, link);

    tasks_add(program->worker->tasks, &stage->task);
    return stage;
}

static struct prepared_stage *use(struct prepared_stage *stage) {
    promote(stage);
    stage->users++;

    // A faster kernel has been found since. This job does not wait for the plan that uses it.
    uint64_t generation = tuner_generation(stage->program->worker->tuner);
    if (stage->executable && stage->tuned != generation) {
        stage->tuned = generation;
        start_building(
            stage->program, &stage->key,
            (struct prepared_stage){.slots = stage->slots, stage->limit, .task = {OWNER_TUNER}});
    }
    return stage;
}

struct prepared_stage *stage_acquire(struct program *program, const struct text *key,
                                     const struct client *client) {
    struct prepared_stage *stage = find(program, key, 0);
    struct prepared_stage wanted = {.limit = client->account->limit,
                                    .task = {client->id, has_users}};
    if (stage && stage->building) task_await(&stage->task, client->id);
    return use(stage ? stage : start_building(program, key, wanted));
}

// For stages that no job waits for.
static void build_ahead(struct program *program, const struct text *key,
                        const struct client *client, int64_t slots) {
    enum { MOST_EXPECTED = 16 };
    if (program->expected_count == MOST_EXPECTED) return;
    program->expected_count++;
    start_building(
        program, key,
        (struct prepared_stage){.slots = slots,
                                client->account->limit,
                                .expected = true,
                                .task = {client->id, is_still_loaded, .background = true}});
}

struct prepared_stage *stage_for_batch(struct program *program, const struct text *key,
                                       int64_t slots, const struct client *client, bool wanted) {
    struct prepared_stage *stage = find(program, key, slots);
    if (!stage && wanted) build_ahead(program, key, client, slots);
    return stage && stage->executable ? use(stage) : NULL;
}

void stage_expect(struct program *program, const struct text *key, const struct client *client) {
    if (!find(program, key, 0)) build_ahead(program, key, client, 0);
}

void stage_release(struct prepared_stage *stage) {
    if (!stage) return;
    stage->users--;
    if (is_unused(stage) && !stage->executable && !(stage->slots && stage->error.status))
        discard(stage);
}

bool stages_evict(struct program *program) {
    bool freed = false;
    for (struct prepared_stage *stage = TAILQ_FIRST(&program->stages), *next; stage; stage = next) {
        next = TAILQ_NEXT(stage, link);
        if (!is_unused(stage)) continue;
        freed |= stage->executable != NULL;
        discard(stage);
    }
    return freed;
}
