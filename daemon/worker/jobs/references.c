#include "daemon/worker/jobs/references.h"

#include "daemon/worker/jobs/handles.h"

void job_hold_program(struct job *job, uint32_t handle) {
    job->lease = handle_find(job->client, handle)->lease;
    if (job->lease) lease_ref(job->lease);
    else error_set(&job->error, CLD_INVALID, "handle %u is no program", handle);
}

static struct shared_memory *hold_region(struct job *job, const Cld__Region *region) {
    struct shared_memory *shared = handle_find(job->client, region->shared)->shared;
    if (!shared)
        error_set(&job->error, CLD_INVALID, "handle %u is no shared memory", region->shared);
    else if (shared->error.status)
        error_set(&job->error, shared->error.status, "%s", shared->error.message);
    if (!shared || job->error.status) return NULL;
    LIST_ADD(&job->arena, job->operands.shared, shared_memory_ref(shared));
    shared_memory_use(shared, job->client);
    return shared;
}

static struct claim *claim_tensor(struct job *job, uint32_t number) {
    const struct handle *handle = handle_find(job->client, number);
    struct resident *resident = handle->resident;
    if (!resident) error_set(&job->error, CLD_INVALID, "handle %u is no tensor", number);
    else if (resident->error.status)
        error_set(&job->error, resident->error.status, "%s", resident->error.message);
    if (!resident || job->error.status) return NULL;
    // A job makes all its claims at once, so an earlier claim of its own is the last in the queue.
    struct claim *claim = TAILQ_LAST(&resident->claims, claim_queue);
    if (claim && claim->job == job) return claim;
    claim = ARENA_NEW(&job->arena, struct claim, 1);
    claim_init(claim, job, resident, handle->receipt);
    LIST_ADD(&job->arena, job->operands.claims, claim);
    if (resident->shared) shared_memory_use(resident->shared, job->client);
    return claim;
}

static void hold_tensor(struct job *job, struct operand *operand, bool writes) {
    if (!(operand->claim = claim_tensor(job, operand->wire->tensor))) return;
    operand->claim->writes |= writes;
    struct resident *resident = operand->claim->resident;
    if (operand->wire->view) operand->view = ARENA_NEW(&job->arena, struct view, 1);
    else if (resident->shared) operand->shared = resident->shared;
    else operand->resident = resident;
}

void job_expect_operands(struct job *job, size_t count) {
    if (count > (size_t)2 * MAX_PORTS)
        error_set(&job->error, CLD_INVALID, "the job has too many operands");
    else job->operands.given = ARENA_NEW(&job->arena, struct operand, count);
}

void job_hold_operands(struct job *job, Cld__Operand *const *wires, size_t count,
                       enum operand_use use) {
    for (size_t i = 0; i < count && !job->error.status; i++) {
        struct operand *operand = &job->operands.given[job->operands.given_count++];
        const Cld__Operand *wire = operand->wire = wires[i];
        if (wire && wire->place_case == CLD__OPERAND__PLACE_TENSOR)
            hold_tensor(job, operand, use == OPERAND_OUTPUT);
        if (wire && wire->place_case == CLD__OPERAND__PLACE_REGION && use != OPERAND_SHAPE_ONLY)
            operand->shared = hold_region(job, wire->region);
    }
}

void job_hold_spill(struct job *job) {
    if (job->submit->spill) job->operands.spill = hold_region(job, job->submit->spill);
}

bool job_has_mapped_tensor(const struct job *job) {
    for (size_t i = 0; i < job->operands.claims.count; i++)
        if (job->operands.claims.items[i]->resident->shared) return true;
    return false;
}
