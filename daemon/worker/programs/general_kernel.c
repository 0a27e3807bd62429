#include "daemon/worker/programs/general_kernel.h"

#include <stdatomic.h>

#include "daemon/base/log.h"
#include "daemon/compiler/codegen/kernel_source.h"
#include "daemon/compiler/interpreter/interpreter.h"

static struct kernel_sources one_source(const char *const *source) {
    return (struct kernel_sources){source, 1, source_expand, KERNEL_NAME};
}

static bool build(struct general_kernel *general, struct error *error) {
    if (general->kernel) return true;
    struct text text = {0};
    interpreter_source(&text, &general->target);
    task_end_planning();
    const char *source = text_string(&text);
    struct kernel_sources sources = one_source(&source);
    struct kernel *built = NULL;
    kernels_new(general->worker->device, &sources, &built, error);
    self_test_interpreter(general->self_test, error);
    if (error->status ||
        !atomic_compare_exchange_strong(&general->kernel, &(struct kernel *){NULL}, built))
        kernel_free(built);
    text_deinit(&text);
    return !error->status;
}

static void build_in_background(struct task *task) {
    struct error error = {0};
    if (!build(CONTAINER(task, struct general_kernel, task), &error))
        log_warning("jobs will wait for their kernels, and not be interpreted: %s", error.message);
}

static void finish(struct task *task) {
    struct general_kernel *general = CONTAINER(task, struct general_kernel, task);
    general->has_failed = !general->kernel;
    if (general->kernel) log_info("the interpreter is ready");
}

void general_kernel_prepare(struct general_kernel *general, const struct target *target) {
    if (general->is_begun) return;
    general->is_begun = true;
    general->target = *target;
    general->task = (struct task){.run = build_in_background, .finish = finish};
    tasks_add(general->worker->tasks, &general->task, NULL);
}

// The task may not have started, so this does the same work. A program is compiled only once,
// however many threads ask for it.
void general_kernel_await(struct general_kernel *general) {
    if (!general->has_failed) build(general, &(struct error){0});
}

void general_kernel_deinit(struct general_kernel *general) { kernel_free(general->kernel); }

// A template's self-test has kernels of its own, which may still be in the compiler.
static bool is_compiled(void *context, const struct launch *launch) {
    const struct general_kernel *general = context;
    struct kernel_sources sources = one_source(&launch->source);
    return kernel_is_compiled(general->worker->device, &sources, 0) &&
           self_test_has_passed(general->self_test, launch);
}

void general_kernel_offer(struct general_kernel *general, struct compile_options *options) {
    if (!general->kernel) return;
    options->is_compiled = is_compiled;
    options->device = general;
}

void general_kernel_offer_first(struct general_kernel *general, struct compile_options *options) {
    enum { KERNELS_OF_EQUAL_COST = 8 };
    options->is_first_plan = true;
    general_kernel_offer(general, options);
    if (general->kernel || general->has_failed) return;
    options->is_compiled = is_compiled;
    options->device = general;
    options->fewest_interpreted = KERNELS_OF_EQUAL_COST;
}
