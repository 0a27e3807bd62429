// Tensors that stay on the device between jobs, and the claims that jobs have on them.
#pragma once

#include "daemon/compiler/ir/shape.h"
#include "daemon/worker/memory/shared_memory.h"

struct resident {
    struct worker *worker;
    unsigned references;
    struct error error; // Why it could not be made.
    cld_type type;
    struct shape shape;
    size_t size;
    bool resizable;
    struct block *block;          // NULL stands for zeros, until a job is admitted to use it.
    struct shared_memory *shared; // Holds the elements of a mapped tensor, which has no block.
    struct receipts receipts;
    TAILQ_HEAD(claim_queue, claim) claims; // See scheduling/tensor_locks.h for their order.
};

// One job's use of a tensor, and its request for the tensor's lock.
struct claim {
    struct job *job;
    struct resident *resident;
    struct receipt *receipt;
    unsigned read_count; // Of the job's inputs that lie in the tensor.
    bool writes;

    bool has_snapshot;      // The job reads the tensor as it was before another account's write.
    struct block *snapshot; // NULL for zeros.
    struct receipt *snapshot_receipt;

    struct place place; // Of the whole tensor on the device, once the job has needed it.
    bool writes_back;   // That place is a copy of a mapped tensor, and will be downloaded.
    TAILQ_ENTRY(claim) link;
};

// Checks a type and dimensions from the wire. Messages call their owner `what`.
bool read_shape(cld_type type, size_t rank, const int64_t *dims, struct shape *shape, size_t *size,
                const char *what, struct error *error);

// `shared` is NULL unless the tensor is mapped. A failure is in the result's error.
struct resident *resident_new(struct worker *worker, const Cld__NewTensor *request,
                              struct shared_memory *shared);
// A tensor that fails every job that uses it.
struct resident *resident_new_failed(struct worker *worker, const struct error *error);
// The same for want of host memory. It takes none, since all such tensors are one.
struct resident *resident_refused(void);
struct resident *resident_ref(struct resident *resident);
void resident_unref(struct resident *resident);

// Puts the claim last in the tensor's queue, with references to the tensor and the receipt.
void claim_init(struct claim *claim, struct job *job, struct resident *resident,
                struct receipt *receipt);
// The claim must have left the queue.
void claim_deinit(struct claim *claim);

// The elements that the claim's job finds. NULL stands for zeros.
static inline struct block *claim_block(const struct claim *claim) {
    return claim->has_snapshot ? claim->snapshot : claim->resident->block;
}

// Whether the job needs a new block: to hold zeros, or to copy on write.
static inline bool claim_needs_block(const struct claim *claim) {
    return claim->writes ? !block_is_writable(claim_block(claim)) : !claim_block(claim);
}

// Gives the tensor a block that was filled to replace `old`, unless it no longer has `old`: another
// reader may have cleared a block of its own meanwhile.
void claim_replace_block(const struct claim *claim, const struct block *old, struct block *block);
