// Plans as text, for `cldctl explain`.
#include <inttypes.h>

#include "daemon/compiler/codegen/plan.h"

// The distinct sources of a plan, in order of first use.
struct kernel_numbering {
    struct arena arena;
    LIST(const char *) sources;
};

static size_t number_of(struct kernel_numbering *numbering, const char *source) {
    for (size_t i = 0; i < numbering->sources.count; i++)
        if (numbering->sources.items[i] == source) return i;
    LIST_ADD(&numbering->arena, numbering->sources, source);
    return numbering->sources.count - 1;
}

static void print_buffer(struct text *text, const struct plan *plan, int32_t index) {
    const struct buffer *buffer = &plan->buffers.items[index];
    switch (buffer->kind) {
    case BUFFER_VALUE: text_add(text, " input%zu", buffer->index); break;
    case BUFFER_RESULT: text_add(text, " result%zu", buffer->index); break;
    case BUFFER_SCRATCH: text_add(text, " scratch%.0zu+%zu", buffer->index, buffer->offset); break;
    case BUFFER_HEADER: text_add(text, " header"); break;
    case BUFFER_CONSTANT: text_add(text, " constant%d", index); break;
    }
}

static void print_launches(struct text *text, const struct plan *plan, const launch_list *launches,
                           struct kernel_numbering *numbering) {
    for (size_t n = 0; n < launches->count; n++) {
        const struct launch *launch = &launches->items[n];
        text_add(text, "%4zu  %-14s", n, launch->kind);
        if (launch->source)
            text_add(text, " kernel %-3zu %7zu x %-3zu ", number_of(numbering, launch->source),
                     launch->groups, launch->group_size);
        print_buffer(text, plan, launch->writes);
        text_add(text, " <-");
        for (size_t i = 0; i < launch->arguments.count; i++) {
            int32_t buffer = launch->arguments.items[i].buffer;
            if (buffer != NOT_A_BUFFER && buffer != launch->writes)
                print_buffer(text, plan, buffer);
        }
        text_add(text, "   # %s\n", launch->label);
    }
}

static void print_plan(struct text *text, const struct plan *plan,
                       struct kernel_numbering *numbering) {
    if (plan->setup.count) text_add(text, "Once, on constants: %zu launches\n", plan->setup.count);
    print_launches(text, plan, &plan->setup, numbering);
    text_add(text, "Each job: %zu launches, %zu bytes of scratch\n", plan->launches.count,
             plan->scratch_size);
    print_launches(text, plan, &plan->launches, numbering);
    for (size_t i = 0; i < plan->results.count; i++)
        if (plan->results.items[i].origin)
            text_add(text, "result%zu updates input%zu, in place if both are one tensor\n", i,
                     plan->results.items[i].origin - 1);
    for (size_t i = 0; i < plan->loops.count; i++) {
        const struct plan_loop *loop = plan->loops.items[i];
        text_add(text, "Launches %zu to %zu repeat for %" PRId64 " trips\n", loop->first,
                 loop->end - 1, loop->trips);
    }
}

void plan_print(struct text *text, const struct plan *plan) {
    struct kernel_numbering numbering = {0};
    print_plan(text, plan, &numbering);
    arena_deinit(&numbering.arena);
}

void plan_print_kernels(struct text *text, const struct plan *plan) {
    struct kernel_numbering numbering = {0};
    struct text unused = {0};
    print_plan(&unused, plan, &numbering);
    for (size_t i = 0; i < numbering.sources.count; i++)
        text_add(text, "// Kernel %zu\n%s\n", i, numbering.sources.items[i]);
    text_deinit(&unused);
    arena_deinit(&numbering.arena);
}
