#include "daemon/worker/jobs/places.h"

// A block holds whatever its last user left, so a tensor that was never written is cleared first. A
// tensor whose block is other jobs' snapshot is copied on write.
static struct place place_of_block(struct job *job, struct claim *claim) {
    struct block *old = claim_block(claim);
    struct place from = workspace_keep(&job->workspace, old ? block_ref(old) : NULL);
    if (!claim_needs_block(claim)) return from;
    size_t size = claim->resident->size;
    struct block *block = block_take(job->jobs->memory->pool, size, &job->error);
    if (!block) return (struct place){0};
    struct place to = workspace_keep(&job->workspace, block);
    struct device_copy copy = {to, from, old ? size : MIN(ROUND_UP(size, 16), block->size)};
    LIST_ADD(&job->arena, job->commands.fills, {copy, claim, old, block});
    return to;
}

static struct place place_of_tensor(struct job *job, struct claim *claim) {
    const struct shared_memory *shared = claim->resident->shared;
    if (claim->place.memory) return claim->place;
    if (!shared) return claim->place = place_of_block(job, claim);
    if (shared->memory) return claim->place = (struct place){shared->memory};
    claim->place = workspace_allocate(&job->workspace, claim->resident->size);
    commands_upload(&job->commands, claim->place, shared->bytes, claim->resident->size, shared);
    return claim->place;
}

struct place operand_home(struct job *job, const struct operand *operand) {
    const struct shared_memory *shared = operand->shared;
    if (operand->resident) return place_of_tensor(job, operand->claim);
    if (shared && shared->memory)
        return (struct place){shared->memory, operand->host - shared->bytes};
    if (!operand->view || !view_is_dense(operand->view)) return (struct place){0};
    return (struct place){place_of_tensor(job, operand->claim).memory, operand->view->offset};
}

// A GPU that wrote a part of a line could undo what the client has written to the rest.
struct place operand_pinned_place(const struct job *job, const struct operand *operand) {
    enum { CACHE_LINE = 64 };
    const struct shared_memory *shared = operand->shared;
    if (!shared || !shared_memory_is_pinned(shared) || !job_device(job)->works_in_pinned_memory)
        return (struct place){0};
    size_t offset = operand->host - shared->bytes;
    return (struct place){(offset | operand->size) % CACHE_LINE ? NULL : shared->pin, offset};
}

void operand_will_change(struct job *job, const struct operand *operand) {
    struct claim *claim = operand->claim;
    const struct shared_memory *shared = operand->view ? claim->resident->shared : NULL;
    if (!shared || shared->memory || claim->writes_back) return;
    claim->writes_back = true;
    commands_download(&job->commands, shared->bytes, claim->place, claim->resident->size, shared);
}

struct place operand_fetch(struct job *job, const struct operand *operand) {
    struct device_copy copy = {workspace_allocate(&job->workspace, operand->size),
                               operand_home(job, operand), operand->size};
    if (!copy.from.memory && operand->view) {
        copy.from = place_of_tensor(job, operand->claim);
        copy.view = operand->view;
    }
    if (copy.from.memory || !operand->host) commands_copy_before(&job->commands, copy);
    else commands_upload(&job->commands, copy.to, operand->host, operand->size, operand->shared);
    return copy.to;
}

void operand_store(struct job *job, const struct operand *operand, struct place from) {
    if (!operand->view && !operand->resident) {
        commands_download(&job->commands, operand->host, from, operand->size, operand->shared);
        return;
    }
    struct device_copy copy = {operand_home(job, operand), from, operand->size};
    if (!copy.to.memory)
        copy = (struct device_copy){place_of_tensor(job, operand->claim), from, operand->size,
                                    operand->view, true};
    LIST_ADD(&job->arena, job->commands.after, copy);
    operand_will_change(job, operand);
}
