#include "daemon/worker/programs/self_test.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/compiler/codegen/recurrence_launch.h"
#include "daemon/compiler/interpreter/interpreter.h"
#include "daemon/compiler/templates/template_use.h"
#include "daemon/compiler/templates/test_problems.h"
#include "daemon/worker/core/tasks.h"
#include "daemon/worker/execution/launcher.h"
#include "daemon/worker/programs/instruction_sets.h"
#include "daemon/worker/programs/test_run.h"
#include "kernels/files.h"

struct self_test {
    struct side_stream *side_stream;
    _Atomic use_set passed[MOST_TILES];
    // By the members of struct recurrence_form. Each is RECURRENCE_USE, or 0.
    _Atomic use_set recurrences_passed[CELL_LSTM + 1][TESTED_SIZE + 1][2];
    atomic_bool interpreter_passed;
    pthread_mutex_t features_lock;
    bool knows_features;
    feature_set features;
};

struct self_test *self_test_new(struct side_stream *side_stream) {
    struct self_test *self_test = allocate(1, sizeof *self_test);
    *self_test = (struct self_test){side_stream, .features_lock = PTHREAD_MUTEX_INITIALIZER};
    return self_test;
}

void self_test_free(struct self_test *self_test) { free(self_test); }

// The disk cache holds a pass for as long as no kernel changes. A failure is not kept: its kernel
// is, so the next worker finds it again quickly, and logs it.

static void name_pass(struct text *name, const char *subject, const struct target *target) {
    text_add(name, "self-test of %s, with vectors of %d and features %u, by cld " CLD_RELEASE,
             subject, target->vector_bytes, target->features);
    for (const struct kernel_file *file = kernel_files; file->name; file++)
        TEXT_ADD_ALL(name, file->text);
}

static bool has_cached_pass(struct device *device, const char *subject,
                            const struct target *target) {
    struct text name = {0};
    name_pass(&name, subject, target);
    bool found = device_cache_get(device, text_string(&name), &(bool){0}, sizeof(bool));
    text_deinit(&name);
    return found;
}

static void cache_pass(struct device *device, const char *subject, const struct target *target) {
    struct text name = {0};
    name_pass(&name, subject, target);
    device_cache_put(device, text_string(&name), &(bool){true}, sizeof(bool));
    text_deinit(&name);
}

// Features

// Features change the generated kernels too, so they are tested before anything is planned.
static feature_set passing_features(struct side_stream *side_stream) {
    static const struct test_problem problem = {reduction_problem, CLD_F16};
    const struct worker *worker = side_stream->worker;
    const struct instruction_set *set =
        instruction_set_of(device_info(worker->device), worker->settings->kernels);
    if (!set) return 0;
    struct target target = worker->target;
    target.features = set->features;
    if (has_cached_pass(worker->device, set->name, &target)) return set->features;
    struct error error = {0};
    if (test_problem_run(&problem, &(struct compile_options){&target}, side_stream, &error)) {
        log_warning("the kernels for %s are not used: %s", set->name, error.message);
        return 0;
    }
    cache_pass(worker->device, set->name, &target);
    return set->features;
}

// The verdict is for all clients, so the test goes on even if this task's client leaves.
static feature_set tested_features(struct self_test *self_test) {
    static const struct requester everyone;
    const struct requester *own = requester_current();
    requester_set_current(&everyone);
    pthread_mutex_lock(&self_test->features_lock);
    if (!self_test->knows_features) self_test->features = passing_features(self_test->side_stream);
    self_test->knows_features = true;
    pthread_mutex_unlock(&self_test->features_lock);
    requester_set_current(own);
    return self_test->features;
}

struct target tested_target(struct self_test *self_test) {
    const struct worker *worker = self_test->side_stream->worker;
    struct target target = worker->target;
    target.features |= tested_features(self_test);
    target.rejected = worker->rejected_templates;
    if (worker->group_size_limit) target.max_group_size = worker->group_size_limit;
    return target;
}

// The interpreter

// Its problems go without the templates that pack their operands, so they need no other kernel.
void self_test_interpreter(struct self_test *self_test, struct error *error) {
    static const struct test_problem problems[] = {{convolution_problem, CLD_F32},
                                                   {attention_problem, CLD_F32},
                                                   {reduction_problem, CLD_F16},
                                                   {padding_problem, CLD_F32}};
    static const char name[] = "the interpreter";
    if (error->status || self_test->interpreter_passed) return;
    struct device *device = self_test->side_stream->worker->device;
    struct target target = tested_target(self_test);
    target.rejected = 0;
    for (size_t i = 0; i + 1 < template_count; i++)
        for (struct template_use use = {templates[i]}; use.form < FORM_COUNT; use.form++)
            if (!use.kernel->fuses_attention) target.rejected |= use_bit(use);
    struct compile_options options = {&target};
    interpret_everything(&options);
    if (!has_cached_pass(device, name, &target)) {
        struct error failure = {0};
        for (size_t i = 0; i < LENGTH(problems) && !failure.status; i++)
            test_problem_run(&problems[i], &options, self_test->side_stream, &failure);
        if (failure.status) {
            error_set(error, failure.status, "%s fails its self-test: %s", name, failure.message);
            return;
        }
        cache_pass(device, name, &target);
    }
    self_test->interpreter_passed = true;
}

// Templates and recurrent layers

// The test of one template for one form of product and one tile, or of one kind of recurrent layer.
struct kernel_test {
    const struct test_problem *problem;
    const char *name, *key;
    use_set use;
    _Atomic use_set *passed; // A pass adds the use to this set.
    struct target target;
    struct compile_options options;
    int tile;
};

typedef LIST(struct kernel_test *) test_list;

static const char *test_key(struct arena *arena, struct template_use use, int tile) {
    return arena_format(arena, "%s, tile %d", use_name(arena, use), tile);
}

bool self_test_has_passed(struct self_test *self_test, const struct launch *launch) {
    use_set untested = launch->use & ~self_test->passed[launch->tile];
    struct template_use use;
    if (!next_use(&untested, &use)) return true;
    struct arena arena = {0};
    struct target target = tested_target(self_test);
    bool has_passed = has_cached_pass(self_test->side_stream->worker->device,
                                      test_key(&arena, use, launch->tile), &target);
    if (has_passed) self_test->passed[launch->tile] |= launch->use;
    arena_deinit(&arena);
    return has_passed;
}

static void list_template_tests(struct self_test *self_test, const struct plan *plan,
                                const struct target *target, struct arena *arena,
                                test_list *tests) {
    use_set uses[MOST_TILES] = {0};
    find_uses(plan, uses);
    for (int tile = 0; tile < MOST_TILES; tile++) {
        use_set untested = uses[tile] & ~self_test->passed[tile];
        for (struct template_use use; next_use(&untested, &use);) {
            struct kernel_test *test = ARENA_NEW(arena, struct kernel_test, 1);
            *test = (struct kernel_test){
                problem_of(use), use_name(arena, use),     test_key(arena, use, tile),
                use_bit(use),    &self_test->passed[tile], *target,
                .tile = tile};
            test->options = options_for_test(use, &test->tile, &test->target);
            LIST_ADD(arena, *tests, test);
        }
    }
}

static void list_recurrence_test(struct self_test *self_test, struct recurrence_form form,
                                 const struct target *target, struct arena *arena,
                                 test_list *tests) {
    _Atomic use_set *passed = &self_test->recurrences_passed[form.cell][form.size][form.reversed];
    if (*passed) return;
    for (size_t i = 0; i < tests->count; i++)
        if (tests->items[i]->passed == passed) return;
    struct test_problem *problem = ARENA_NEW(arena, struct test_problem, 1);
    *problem = (struct test_problem){.type = CLD_F32, .recurrence = form};
    const char *key =
        arena_format(arena, "recurrence %d, %d, %d", form.cell, form.size, form.reversed);
    struct kernel_test *test = ARENA_NEW(arena, struct kernel_test, 1);
    *test = (struct kernel_test){problem,        RECURRENCE_NAME, key,
                                 RECURRENCE_USE, passed,          .options = {target}};
    LIST_ADD(arena, *tests, test);
}

static test_list tests_to_run(struct self_test *self_test, const struct plan *plan,
                              const struct target *target, struct arena *arena) {
    test_list all = {0}, tests = {0};
    list_template_tests(self_test, plan, target, arena, &all);
    for (size_t i = 0; i < plan->recurrences.count; i++) {
        struct recurrence_form form = plan->recurrences.items[i];
        list_recurrence_test(self_test, form, target, arena, &all);
        // Only a forward problem has states to carry into its last round.
        form.reversed = false;
        list_recurrence_test(self_test, form, target, arena, &all);
    }
    for (size_t i = 0; i < all.count; i++) {
        struct kernel_test *test = all.items[i];
        if (has_cached_pass(self_test->side_stream->worker->device, test->key, target))
            *test->passed |= test->use;
        else LIST_ADD(arena, tests, test);
    }
    return tests;
}

// An error is left for the test or the plan whose kernel it is to meet again.
static void compile_together(struct device *device, const test_list *tests, const struct plan *plan,
                             struct arena *arena) {
    source_list sources = {0};
    for (size_t i = 0; i < tests->count; i++)
        test_problem_sources(tests->items[i]->problem, &tests->items[i]->options, arena, &sources);
    plan_list_sources(plan, arena, &sources);
    list_locator_source(device, arena, &sources);
    task_end_planning();
    kernels_precompile(device, &sources, &(struct error){0});
}

// A wrong number rejects the template for good. An error of the driver's may be a passing one, and
// so rejects it only for this target: see build_for_tested_target.
static void run_test(struct self_test *self_test, const struct kernel_test *test,
                     struct target *target, struct error *error) {
    struct worker *worker = self_test->side_stream->worker;
    struct error failure = {0};
    use_set bit = test->use;
    enum test_outcome outcome =
        test_problem_run(test->problem, &test->options, self_test->side_stream, &failure);
    if (outcome == TEST_RIGHT) {
        *test->passed |= bit;
        cache_pass(worker->device, test->key, target);
        return;
    }
    if (failure.status != CLD_INTERNAL) {
        error_set(error, failure.status, "%s", failure.message);
        return;
    }
    error_set(error, CLD_INTERNAL, "%s fails its self-test: %s", test->name, failure.message);
    target->rejected |= bit;
    if (outcome == TEST_NOT_RUN || !(atomic_fetch_or(&worker->rejected_templates, bit) & bit))
        log_warning("%s fails its self-test, and is not used: %s", test->name, failure.message);
}

void self_test_plan(struct self_test *self_test, const struct plan *plan, struct target *target,
                    struct error *error) {
    if (error->status) return;
    struct arena arena = {0};
    test_list tests = tests_to_run(self_test, plan, target, &arena);
    if (tests.count || (plan->is_provisional && !self_test->interpreter_passed))
        compile_together(self_test->side_stream->worker->device, &tests, plan, &arena);
    for (size_t i = 0; i < tests.count && !error->status; i++)
        run_test(self_test, tests.items[i], target, error);
    if (plan->is_provisional) self_test_interpreter(self_test, error);
    arena_deinit(&arena);
}

// Templates that could not be built or launched stay rejected only if the plan can be built without
// them. Otherwise the fault was not theirs, as when the compiler can build nothing for a while.
void build_for_tested_target(struct self_test *self_test,
                             void (*build)(void *context, struct target *target), void *context,
                             struct error *error) {
    struct target target = tested_target(self_test);
    struct error earlier = {0};
    for (;;) {
        struct target before = target;
        build(context, &target);
        if (!error->status) break;
        struct target now = tested_target(self_test);
        if (now.max_group_size < before.max_group_size) {
            target = now;
        } else if (target.rejected == before.rejected) {
            if (earlier.status && error->status == CLD_UNSUPPORTED) *error = earlier;
            return;
        }
        earlier = *error;
        *error = (struct error){0};
    }
    self_test->side_stream->worker->rejected_templates |= target.rejected;
}
