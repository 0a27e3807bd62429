#include "daemon/worker/jobs/demand.h"

#include "daemon/worker/jobs/outputs.h"

struct demand job_demand(const struct job *job) {
    struct demand demand = {0};
    job->kind->demand(job, &demand);
    return demand;
}

// A block that a tensor's receipt covers is not charged again.
static void add_block(const struct job *job, struct demand *demand, size_t size, bool charged) {
    demand->charged += charged ? size : 0;
    demand->blocks += pool_block_size(job->jobs->memory->pool, size);
}

void demand_block(const struct job *job, struct demand *demand, size_t size) {
    add_block(job, demand, size, true);
}

void demand_hidden(struct demand *demand, size_t size) {
    demand->charged += size;
    demand->blocks += size;
}

static void demand_tensor(const struct job *job, struct demand *demand, const struct claim *claim) {
    const struct resident *resident = claim->resident;
    demand->lasts |= !resident->block && !resident->shared;
    if (claim_needs_block(claim) && !(resident->shared && resident->shared->memory))
        add_block(job, demand, resident->size, resident->shared);
}

void demand_input_tensors(const struct job *job, struct demand *demand) {
    for (size_t i = 0; i < job->operands.input_count; i++) {
        const struct operand *input = &job->operands.inputs[i];
        if (input->view || input->resident) demand_tensor(job, demand, input->claim);
    }
}

void demand_input_copies(const struct job *job, struct demand *demand) {
    for (size_t i = 0; i < job->operands.input_count; i++) {
        const struct operand *input = &job->operands.inputs[i];
        if (!input->resident) demand_block(job, demand, input->size);
    }
}

void demand_output_tensors(const struct job *job, struct demand *demand) {
    for (size_t i = 0; i < job->operands.output_count; i++) {
        const struct operand *output = &job->operands.outputs[i];
        if (output->view) demand_tensor(job, demand, output->claim);
    }
}

void demand_result(const struct job *job, struct demand *demand, const struct operand *output,
                   size_t size) {
    const struct resident *resident = output->resident;
    bool fits = resident && resident->size == size && !output_overwrites_input(job, output);
    demand->lasts |= resident && (!resident->block || size > resident->size);
    if (!fits || claim_needs_block(output->claim)) add_block(job, demand, size, !fits);
}
