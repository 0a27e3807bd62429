#include "daemon/worker/programs/explain.h"

#include "daemon/worker/programs/planning.h"
#include "proto/unpack.h"

static void explain_batching(const struct program *program, const struct text *key,
                             struct text *text) {
    const Cld__Load *load = program->order->load;
    struct error reason = {0};
    struct plan plan = {0};
    if (program->batching.obstacle)
        error_set(&reason, CLD_UNSUPPORTED, "%s", program->batching.obstacle);
    else program_plan(program, &program->options, key, 2, &(struct stage){0}, &plan, NULL, &reason);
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

const struct pass *explain_find_pass(const char *name, struct error *error) {
    const struct pass *pass = find_pass(name);
    if (pass) return pass;
    struct text names = {0};
    for (size_t i = 0; i < pass_count; i++) text_add(&names, "%s%s", i ? ", " : "", passes[i].name);
    error_set(error, CLD_INVALID, "the compiler has no pass \"%.*s\"; the passes are %s",
              CLIPPED(name, 80), text_string(&names));
    text_deinit(&names);
    return NULL;
}

static bool explain_plan(const struct program *program, const struct text *key, uint32_t parts,
                         const struct pass *after, struct text *text, struct error *error) {
    struct stage stage = {0};
    struct plan plan = {0};
    struct target target = tested_target(program->programs->self_test);
    struct compile_options options = program->options;
    options.target = &target;
    bool planned =
        program_plan(program, &options, key, 0, &stage, &plan,
                     parts & CLD_EXPLAIN_GRAPH ? &(struct listing){text, after} : NULL, error);
    if (planned) {
        if (parts & CLD_EXPLAIN_PLAN) plan_print(text, &plan);
        if (parts & CLD_EXPLAIN_KERNELS) plan_print_kernels(text, &plan);
        if (stage.call)
            text_add(text,
                     "Then comes the kernel %s. The rest is planned when a job gets this far.\n",
                     stage.call->kernel);
        else if (!stage.is_last)
            text_add(text, "The rest depends on data, and is planned when a job gets this far.\n");
    }
    message_free(stage.call);
    plan_deinit(&plan);
    return planned;
}

void program_explain(const struct program *program, const struct text *key,
                     const struct text *bucket_key, uint32_t parts, const struct pass *after,
                     struct text *text, struct error *error) {
    struct error reason = {0};
    if (bucket_key->length && explain_plan(program, bucket_key, parts, after, text, &reason)) {
        text_add(
            text,
            "The plan is for a bucket of %d lengths of the cache, and its jobs do not batch.\n",
            BUCKET_SIZE);
        return;
    }
    text->length = 0;
    if (!explain_plan(program, key, parts, after, text, error)) return;
    if (reason.status)
        text_add(text, "Each length of the cache needs a plan: %s.\n", reason.message);
    if (parts & CLD_EXPLAIN_BATCHING) explain_batching(program, key, text);
}
