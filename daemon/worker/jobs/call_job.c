// A job that launches one of its client's own kernels.
#include "daemon/worker/jobs/kernel_call.h"
#include "daemon/worker/jobs/references.h"

struct call_job {
    struct job job;
    struct kernel_call call;
};

static struct kernel_call *call_of(const struct job *job) {
    return &((struct call_job *)job)->call;
}

static void hold(struct job *job) {
    const Cld__Call *wire = job->submit->call;
    job_hold_program(job, wire->program);
    arguments_hold(job, wire->arguments, wire->n_arguments);
}

static void check(struct job *job) {
    struct kernel_call *call = call_of(job);
    if (!kernel_call_init(call, job, job->submit->call, 0)) return;
    call->operands = job->operands.given;
    for (size_t i = 0; i < job->operands.given_count; i++)
        call->operands[i].name = call->signature->parameters[i]->name;
    if (arguments_check(job, call->wire->arguments)) kernel_call_check(call);
}

// The driver holds an image as a copy of its buffer.
static void demand_memory(const struct job *job, struct demand *demand) {
    const struct kernel_call *call = call_of(job);
    arguments_demand(job, call->wire->arguments, demand);
    for (size_t i = 0; i < call->wire->n_arguments; i++)
        if (kernel_call_takes_image(call, i)) demand_hidden(demand, call->operands[i].size);
}

static void bind(struct job *job) {
    struct kernel_call *call = call_of(job);
    call->arguments = arguments_bind(job, call->wire->arguments, ARGUMENTS_START_AT_ZERO);
    job->commands.latency_ns = &job->lease->program->call_latency_ns;
}

static bool prints(const struct job *job) { return job->lease->program->prints; }

const struct job_kind call_job_kind = {
    .size = sizeof(struct call_job),
    .first_stream = true,
    .hold = hold,
    .check = check,
    .demand = demand_memory,
    .bind = bind,
    .prints = prints,
};
