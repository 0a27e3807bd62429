// A job that builds a graph's plan for given shapes without running it, and may explain the plan.
#include <stdlib.h>

#include "daemon/worker/jobs/length_buckets.h"
#include "daemon/worker/jobs/ports.h"
#include "daemon/worker/jobs/references.h"
#include "daemon/worker/programs/explain.h"

struct explanation {
    struct job_task task;
    struct program *program;
    struct text key, bucket_key;
    uint32_t parts;
    const struct pass *after;
    struct text text;
};

static void explain(struct task *task) {
    struct explanation *explanation = CONTAINER(task, struct explanation, task.task);
    struct error *error = &explanation->task.error;
    program_explain(explanation->program, &explanation->key, &explanation->bucket_key,
                    explanation->parts, explanation->after, &explanation->text, error);
    if (explanation->text.length > FRAME_MAX_SIZE / 2)
        error_set(error, CLD_OVER_QUOTA, "the explanation is too long to send");
}

static void deliver_explanation(struct job_task *task) {
    struct explanation *explanation = CONTAINER(task, struct explanation, task);
    if (task->job && !task->error.status) task->job->text = explanation->text;
    else text_deinit(&explanation->text);
    text_deinit(&explanation->key);
    text_deinit(&explanation->bucket_key);
    program_unref(explanation->program);
    free(explanation);
}

static void start_explaining(struct job *job, uint32_t parts, const struct pass *after) {
    struct explanation *explanation = allocate(1, sizeof *explanation);
    explanation->task = (struct job_task){.task.run = explain, .deliver = deliver_explanation};
    explanation->program = program_ref(job->program);
    text_add_bytes(&explanation->key, job->plan_key.characters, job->plan_key.length);
    if (job_enter_bucket(job))
        text_add_bytes(&explanation->bucket_key, job->plan_key.characters, job->plan_key.length);
    explanation->parts = parts;
    explanation->after = after;
    job_start_task(job, &explanation->task);
}

static void hold(struct job *job) {
    const Cld__Prepare *wire = job->submit->prepare;
    job_hold_program(job, wire->program);
    job_expect_operands(job, wire->n_inputs);
    job_hold_operands(job, wire->inputs, wire->n_inputs, OPERAND_SHAPE_ONLY);
}

static void check(struct job *job) {
    const Cld__Prepare *wire = job->submit->prepare;
    const struct pass *after =
        *wire->after_pass ? explain_find_pass(wire->after_pass, &job->error) : NULL;
    uint32_t parts = wire->explain | (after ? CLD_EXPLAIN_GRAPH : 0);
    if (!job->error.status) ports_match_inputs(job, job->operands.given_count, OPERAND_SHAPE_ONLY);
    if (!job->error.status && parts) start_explaining(job, parts, after);
    else if (!job->error.status) job_enter_bucket(job);
}

const struct job_kind prepare_job_kind = {.size = sizeof(struct job), .hold = hold, .check = check};
