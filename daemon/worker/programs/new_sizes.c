#include "daemon/worker/programs/new_sizes.h"

#include "daemon/worker/execution/launcher.h"
#include "proto/unpack.h"

// Adds to `usual` the shapes of `key`, with a usual size in each open dimension. False unless there
// are such dimensions, and all have a size of 1.
static bool find_usual_key(const Cld__Block *block, const struct text *key, struct text *usual) {
    enum { USUAL_SIZE = 96 };
    struct arena arena = {0};
    struct plan_key given = plan_key_unpack(&arena, key, block->n_inputs);
    size_t open = 0, ones = 0;
    for (size_t i = 0; i < block->n_inputs; i++) {
        const Cld__Port *port = block->inputs[i];
        struct shape shape = given.inputs[i] ? *given.inputs[i] : SCALAR;
        for (size_t d = 0; d < MIN(port->n_dims, (size_t)shape.rank); d++) {
            if (port->dims[d] != CLD_ANY) continue;
            open++;
            ones += shape.dims[d] == 1;
            shape.dims[d] = USUAL_SIZE;
        }
        plan_key_add_input(usual, given.inputs[i] ? &shape : NULL);
    }
    arena_deinit(&arena);
    // With one open dimension, mostly the batch, a size of 1 is as real as any other.
    return open > 1 && ones == open && !given.readbacks_size;
}

static void keep_products(struct plan *plan) {
    size_t kept = 0;
    for (size_t n = 0; n < plan->launches.count; n++)
        if (plan->launches.items[n].use) plan->launches.items[kept++] = plan->launches.items[n];
    plan->launches.count = kept;
}

// An error is left for the job of that size to meet.
void compile_usual_products(const struct program *program, const struct text *key) {
    struct programs *programs = program->programs;
    struct text usual = {0};
    struct stage stage = {0};
    struct plan plan = {0};
    struct error error = {0};
    struct target target = tested_target(programs->self_test);
    struct compile_options options = program->options;
    options.target = &target;
    if (find_usual_key(program_block(program), key, &usual) &&
        program_plan(program, &options, &usual, 0, &stage, &plan, NULL, &error)) {
        keep_products(&plan);
        self_test_plan(programs->self_test, &plan, &target, &error);
        source_list sources = {0};
        plan_list_sources(&plan, &plan.arena, &sources);
        kernels_precompile(programs->worker->device, &sources, &error);
    }
    message_free(stage.call);
    plan_deinit(&plan);
    text_deinit(&usual);
}

void avoid_new_packing(const struct program *program, const struct compile_options *options,
                       const struct text *key, struct stage *stage, struct plan *plan) {
    struct target target = *options->target;
    struct compile_options plainer = *options;
    plainer.target = &target;
    for (use_set uses = plan->awaits_packing; uses & ~target.rejected;) {
        target.rejected |= uses;
        struct stage other_stage = {0};
        struct plan other = {0};
        if (program_plan(program, &plainer, key, 0, &other_stage, &other, NULL,
                         &(struct error){0}) &&
            !other.awaits_compiler) {
            message_free(stage->call);
            plan_deinit(plan);
            *stage = other_stage;
            *plan = other;
            plan->is_provisional = true;
            return;
        }
        uses = other.awaits_packing;
        message_free(other_stage.call);
        plan_deinit(&other);
    }
}
