#include "daemon/worker/memory/resident.h"

#include <stdlib.h>

#include "proto/types.h"

bool read_shape(cld_type type, size_t rank, const int64_t *dims, struct shape *shape, size_t *size,
                const char *what, struct error *error) {
    if (!type_size(type))
        return error_set(error, CLD_UNSUPPORTED, "%s has the unknown element type %d", what, type);
    if (rank > MAX_WIRE_RANK)
        return error_set(error, CLD_UNSUPPORTED, "%s has %zu dimensions; the limit is %d", what,
                         rank, MAX_WIRE_RANK);
    if (!tensor_bytes(type, rank, dims, size))
        return error_set(error, CLD_INVALID, "%s has a negative or too large shape", what);
    shape->rank = (int)rank;
    for (size_t i = 0; i < rank; i++) shape->dims[i] = dims[i];
    return true;
}

static struct resident *allocate_resident(struct worker *worker) {
    struct resident *resident = allocate(1, sizeof *resident);
    *resident = (struct resident){worker, 1};
    TAILQ_INIT(&resident->claims);
    worker->counters.tensors++;
    return resident;
}

static void map_onto(struct resident *resident, struct shared_memory *shared) {
    resident->error = shared->error;
    if (resident->resizable)
        error_set(&resident->error, CLD_INVALID, "a mapped tensor cannot be resizable");
    if (shared->size < resident->size)
        error_set(&resident->error, CLD_INVALID,
                  "the tensor needs %zu bytes, and its shared memory has %zu", resident->size,
                  shared->size);
    resident->shared = shared_memory_ref(shared);
}

struct resident *resident_new(struct worker *worker, const Cld__NewTensor *request,
                              struct shared_memory *shared) {
    struct resident *resident = allocate_resident(worker);
    resident->type = request->type;
    resident->resizable = request->resizable;
    if (read_shape(resident->type, request->n_dims, request->dims, &resident->shape,
                   &resident->size, "the tensor", &resident->error) &&
        shared)
        map_onto(resident, shared);
    return resident;
}

struct resident *resident_new_failed(struct worker *worker, const struct error *error) {
    struct resident *resident = allocate_resident(worker);
    resident->error = *error;
    return resident;
}

struct resident *resident_refused(void) {
    static struct resident refused = {
        .references = 1,
        .error = {CLD_NO_MEMORY,
                  "the daemon had no host memory for one more tensor of this client"}};
    return resident_ref(&refused);
}

struct resident *resident_ref(struct resident *resident) {
    resident->references++;
    return resident;
}

void resident_unref(struct resident *resident) {
    if (!resident || --resident->references) return;
    resident->worker->counters.tensors--;
    block_unref(resident->block);
    shared_memory_unref(resident->shared);
    free(resident);
}

void claim_init(struct claim *claim, struct job *job, struct resident *resident,
                struct receipt *receipt) {
    *claim = (struct claim){job, resident_ref(resident), receipt_ref(receipt)};
    TAILQ_INSERT_TAIL(&resident->claims, claim, link);
}

void claim_deinit(struct claim *claim) {
    receipt_unref(claim->snapshot_receipt);
    block_unref(claim->snapshot);
    receipt_unref(claim->receipt);
    resident_unref(claim->resident);
}

void claim_replace_block(const struct claim *claim, const struct block *old, struct block *block) {
    struct resident *resident = claim->resident;
    if (claim->has_snapshot || resident->block != old) return;
    block_unref(resident->block);
    resident->block = block_ref(block);
}
