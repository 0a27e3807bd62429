// Brings an operand's elements to the device as one dense piece, and takes them back.
#include "daemon/worker/operands.h"

// A block holds whatever its last user left, so a tensor that was never written is cleared first.
// One whose block is a snapshot of others is copied on write.
static struct place contents_of(struct job *job, struct claim *claim) {
    struct block *old = claim_block(claim);
    struct place from = job_keep(job, old ? block_ref(old) : NULL);
    if (!claim_needs_block(claim)) return from;
    size_t size = claim->resident->size;
    struct block *block = block_take(job->worker->pool, size, &job->error);
    if (!block) return (struct place){0};
    struct place to = job_keep(job, block);
    struct move move = {to, from, old ? size : MIN(ROUND_UP(size, 16), block->size)};
    LIST_ADD(&job->arena, job->run.renewals, {move, claim, old, block});
    return to;
}

// Another reader may have cleared a block of its own meanwhile.
void renewal_commit(const struct renewal *renewal) {
    struct resident *resident = renewal->claim->resident;
    if (renewal->claim->has_snapshot || resident->block != renewal->old) return;
    block_unref(resident->block);
    resident->block = block_ref(renewal->block);
}

static struct place place_of_tensor(struct job *job, struct claim *claim) {
    const struct share *share = claim->resident->share;
    if (claim->place.memory) return claim->place;
    if (!share) return claim->place = contents_of(job, claim);
    if (share->memory) return claim->place = (struct place){share->memory};
    claim->place = job_borrow(job, claim->resident->size);
    job_add_transfer(job, &job->run.uploads, claim->place, share->bytes, claim->resident->size,
                     share);
    return claim->place;
}

struct place operand_home(struct job *job, const struct operand *operand) {
    const struct share *share = operand->share;
    if (operand->resident) return place_of_tensor(job, operand->claim);
    if (share && share->memory) return (struct place){share->memory, operand->host - share->bytes};
    if (!operand->view || !view_is_dense(operand->view)) return (struct place){0};
    return (struct place){place_of_tensor(job, operand->claim).memory, operand->view->offset};
}

void operand_will_change(struct job *job, const struct operand *operand) {
    struct claim *claim = operand->claim;
    const struct share *share = operand->view ? claim->resident->share : NULL;
    if (!share || share->memory || claim->goes_back) return;
    claim->goes_back = true;
    job_add_transfer(job, &job->run.downloads, claim->place, share->bytes, claim->resident->size,
                     share);
}

struct place operand_fetch(struct job *job, const struct operand *operand) {
    struct move move = {job_borrow(job, operand->size), operand_home(job, operand), operand->size};
    if (!move.from.memory && operand->view) {
        move.from = place_of_tensor(job, operand->claim);
        move.view = operand->view;
    }
    if (move.from.memory || !operand->host) LIST_ADD(&job->arena, job->run.before, move);
    else
        job_add_transfer(job, &job->run.uploads, move.to, operand->host, operand->size,
                         operand->share);
    return move.to;
}

void operand_store(struct job *job, const struct operand *operand, struct place from) {
    if (!operand->view && !operand->resident) {
        job_add_transfer(job, &job->run.downloads, from, operand->host, operand->size,
                         operand->share);
        return;
    }
    struct move move = {operand_home(job, operand), from, operand->size};
    if (!move.to.memory)
        move = (struct move){place_of_tensor(job, operand->claim), from, operand->size,
                             operand->view, true};
    LIST_ADD(&job->arena, job->run.after, move);
    operand_will_change(job, operand);
}
