#include "daemon/worker/copy.h"

#include "daemon/worker/operands.h"
#include "proto/types.h"

void copy_match(struct job *job) {
    struct operand *source = job->inputs = &job->given[0], *target = job->outputs = &job->given[1];
    bool fills = job->submit->copy->fill;
    job->input_count = job->output_count = 1;
    target->name = "";
    if (!source->wire || (!source->claim && !target->claim))
        error_set(&job->error, CLD_INVALID, "a copy needs a source, and a tensor on one side");
    if (job->error.status || !operand_inspect(job, source, "the source", true) ||
        (target->wire && !operand_inspect(job, target, "the target", false)))
        return;
    if (fills && (source->claim || source->share || source->size != type_size(source->type)))
        error_set(&job->error, CLD_INVALID, "a fill takes one element from the host");
    const struct operand *model = fills ? target : source;
    output_accept(job, target, source->type, &model->shape, model->size);
}

static struct place place_target(struct job *job, struct operand *target) {
    bool direct = target->view && view_is_dense(target->view) && !overwrites_input(job, target);
    struct place place = direct ? operand_home(job, target) : output_place(job, target);
    if (direct) operand_will_change(job, target);
    return place;
}

void copy_bind(struct job *job) {
    struct operand *source = job->inputs, *target = job->outputs;
    bool to_device = target->resident || target->view;
    if (job->submit->copy->fill) {
        LIST_ADD(&job->arena, job->run.before,
                 {place_target(job, target), .size = target->size, .pattern = source});
    } else if (to_device && !source->claim) {
        job_add_transfer(job, &job->run.uploads, place_target(job, target), source->host,
                         source->size, source->share);
    } else {
        struct place from = operand_home(job, source);
        if (!from.memory) from = operand_fetch(job, source);
        outputs_place_on_host(job);
        if (to_device)
            LIST_ADD(&job->arena, job->run.before, {place_target(job, target), from, source->size});
        else operand_store(job, target, from);
    }
}
