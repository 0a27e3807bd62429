#include "daemon/worker/jobs/copy_job.h"

#include <assert.h>

#include "daemon/worker/jobs/demand.h"
#include "daemon/worker/jobs/outputs.h"
#include "daemon/worker/jobs/places.h"
#include "daemon/worker/jobs/references.h"
#include "proto/types.h"
#include "proto/unpack.h"

struct copy_job {
    struct job job;
    Cld__Order *supply; // Holds a source that came later.
};

static void hold(struct job *job) {
    job_expect_operands(job, 2);
    job_hold_operands(job, &job->submit->copy->source, 1, OPERAND_INPUT);
    job_hold_operands(job, &job->submit->copy->target, 1, OPERAND_OUTPUT);
    job_hold_spill(job);
}

void copy_job_supply(struct job *job, Cld__Order *taken, int fd) {
    assert(job->submit->work_case == CLD__SUBMIT__WORK_COPY);
    ((struct copy_job *)job)->supply = taken;
    struct operand *source = &job->operands.given[0];
    source->wire = taken->supply->source;
    if (source->wire->place_case != CLD__OPERAND__PLACE_REGION) return;
    const Cld__Region *region = source->wire->region;
    source->shared =
        shared_memory_new(job->jobs->memory, job->client, fd, region->offset + region->size);
    LIST_ADD(&job->arena, job->operands.shared, source->shared);
    if (!job->error.status) job->error = source->shared->error;
}

static void check(struct job *job) {
    struct operand *source = job->operands.inputs = &job->operands.given[0];
    struct operand *target = job->operands.outputs = &job->operands.given[1];
    bool fills = job->submit->copy->fill;
    job->operands.input_count = job->operands.output_count = 1;
    target->name = "";
    if (!source->wire || (!source->claim && !target->claim))
        error_set(&job->error, CLD_INVALID, "a copy needs a source, and a tensor on one side");
    if (job->error.status || !operand_inspect(source, OPERAND_INPUT, "the source", &job->error) ||
        (target->wire && !operand_inspect(target, OPERAND_OUTPUT, "the target", &job->error)))
        return;
    if (fills && (source->claim || source->shared || source->size != type_size(source->type)))
        error_set(&job->error, CLD_INVALID, "a fill takes one element from the host");
    const struct operand *shaped = fills ? target : source;
    output_accept(job, target, source->type, &shaped->shape, shaped->size);
}

static bool is_on_device(const struct operand *operand) {
    return operand->resident || operand->view;
}

static bool is_written_in_place(const struct job *job, const struct operand *target) {
    return target->view && view_is_dense(target->view) && !output_overwrites_input(job, target);
}

static void demand_memory(const struct job *job, struct demand *demand) {
    const struct operand *source = job->operands.inputs, *target = job->operands.outputs;
    bool goes_straight =
        source->view ? view_is_dense(source->view) : !source->claim && is_on_device(target);
    demand_input_tensors(job, demand);
    if (!goes_straight) demand_input_copies(job, demand);
    demand_output_tensors(job, demand);
    if (target->claim && !is_written_in_place(job, target))
        demand_result(job, demand, target, target->size);
}

static struct place place_target(struct job *job, struct operand *target) {
    if (!is_written_in_place(job, target)) return output_place_on_device(job, target, target->size);
    struct place place = operand_home(job, target);
    operand_will_change(job, target);
    return place;
}

static void bind(struct job *job) {
    struct operand *source = job->operands.inputs, *target = job->operands.outputs;
    struct commands *commands = &job->commands;
    if (job->submit->copy->fill) {
        commands_copy_before(commands, (struct device_copy){.to = place_target(job, target),
                                                            .size = target->size,
                                                            .pattern = source->host,
                                                            .pattern_size = source->size});
    } else if (is_on_device(target) && !source->claim) {
        commands_upload(commands, place_target(job, target), source->host, source->size,
                        source->shared);
    } else {
        struct place from = operand_home(job, source);
        if (!from.memory) from = operand_fetch(job, source);
        outputs_place_on_host(job);
        if (is_on_device(target))
            commands_copy_before(
                commands, (struct device_copy){place_target(job, target), from, source->size});
        else operand_store(job, target, from);
    }
}

static bool is_quick(const struct job *job) {
    enum { SMALL_COPY = 1 << 18 };
    return job->operands.outputs->size <= SMALL_COPY && !job_has_mapped_tensor(job);
}

static void deinit(struct job *job) { message_free(((struct copy_job *)job)->supply); }

const struct job_kind copy_job_kind = {
    .size = sizeof(struct copy_job),
    .hold = hold,
    .check = check,
    .demand = demand_memory,
    .bind = bind,
    .is_quick = is_quick,
    .deinit = deinit,
};
