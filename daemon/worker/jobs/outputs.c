#include "daemon/worker/jobs/outputs.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/worker/jobs/host_memory.h"
#include "daemon/worker/jobs/places.h"

enum { INLINE_TOTAL = 1 << 20, HOST_ALIGNMENT = 64 };

bool output_accept(struct job *job, struct operand *output, cld_type type,
                   const struct shape *shape, size_t size) {
    bool adapts = output->resident && output->resident->resizable;
    if (output->wire && (output->type != type || !(adapts || shape_equal(&output->shape, shape))))
        return error_set(&job->error, CLD_INVALID, "%s is %s%s, and cannot take %s%s",
                         job->program
                             ? arena_format(&job->arena, "the place for \"%s\"", output->name)
                             : "the target",
                         type_name(output->type), shape_text(&job->arena, &output->shape),
                         type_name(type), shape_text(&job->arena, shape));
    output->type = type;
    output->shape = *shape;
    output->size = size;
    return true;
}

bool output_overwrites_input(const struct job *job, const struct operand *output) {
    if (output->resident) return output->claim->read_count;
    for (size_t i = 0; i < job->operands.input_count; i++)
        if (operands_overlap(&job->operands.inputs[i], output)) return true;
    return false;
}

const struct operand *output_updates_in_place(const struct job *job, size_t index) {
    const struct result *result = &job->plan->executable->plan.results.items[index];
    const struct resident *resident = job->operands.outputs[index].resident;
    if (!resident || !result->origin || result->origin > job->operands.input_count) return NULL;
    const struct operand *origin = &job->operands.inputs[result->origin - 1];
    bool fits = origin->resident == resident && origin->claim->read_count == 1 &&
                shape_equal(&origin->shape, &result->shape);
    return fits ? origin : NULL;
}

static void make_overflow(struct job *job) {
    struct job_operands *operands = &job->operands;
    if (!job_admit_overflow(job, operands->overflow_size)) return;
    int fd = operands->overflow_fd = memfd_create("cld-outputs", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *bytes = MAP_FAILED;
    if (fd >= 0 && !ftruncate(fd, (off_t)operands->overflow_size) &&
        !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
        bytes = mmap(NULL, operands->overflow_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes != MAP_FAILED) operands->overflow = bytes;
    else error_set(&job->error, CLD_NO_MEMORY, "no room for the outputs: %s", strerror(errno));
}

// A batch's member needs no slab of its own, since its data travels through the batch's.
static char *room_for_inline_output(struct job *job, size_t size) {
    return job_in_batch(job) ? arena_allocate(&job->arena, size, 1)
                             : workspace_allocate_host(&job->workspace, size);
}

// Small outputs go inline, in the completion. Large ones go in the spill region, or in a new memfd.
void outputs_place_on_host(struct job *job) {
    struct job_operands *operands = &job->operands;
    struct operand *first = operands->outputs, *end = first + operands->output_count;
    const Cld__Region *spill = job->submit->spill;
    size_t inline_size = 0, spill_used = spill ? ROUND_UP(spill->offset, HOST_ALIGNMENT) : 0;
    for (struct operand *output = first; output < end; output++) {
        if (output->wire) continue;
        if (output->size <= MIN(INLINE_DATA_LIMIT, INLINE_TOTAL - inline_size)) {
            output->host = room_for_inline_output(job, output->size);
            inline_size += output->size;
            continue;
        }
        cld__region__init(&output->region);
        output->region.size = output->size;
        bool spills = spill && spill_used + output->size <= spill->offset + spill->size;
        size_t *used = spills ? &spill_used : &operands->overflow_size;
        output->region.offset = *used;
        *used += ROUND_UP(output->size, HOST_ALIGNMENT);
        if (!spills) continue;
        output->region.shared = spill->shared;
        output->shared = operands->spill;
        output->host = operands->spill->bytes + output->region.offset;
        job_admit_shared_pages(job, output, 1);
    }
    if (operands->overflow_size) make_overflow(job);
    for (struct operand *output = first; output < end && operands->overflow; output++)
        if (output->region.size && !output->shared)
            output->host = operands->overflow + output->region.offset;
}

// An output that overwrites an input is computed elsewhere. A tensor then swaps its block.
struct place output_place_on_device(struct job *job, struct operand *output, size_t room) {
    bool in_place = !output_overwrites_input(job, output);
    if (output->resident) {
        struct block *own = output->resident->block;
        output->block = block_is_writable(own) && in_place && room == output->resident->size
                            ? block_ref(own)
                            : block_take(job->jobs->memory->pool, room, &job->error);
        return workspace_keep(&job->workspace, output->block);
    }
    struct place place = {0};
    if (room == output->size) {
        if (in_place && output->shared && output->shared->memory) return operand_home(job, output);
        place = workspace_host_place(&job->workspace, output->host);
        if (place.memory) return place;
        if (in_place) place = operand_pinned_place(job, output);
    }
    if (!place.memory) place = workspace_allocate(&job->workspace, room);
    operand_store(job, output, place);
    return place;
}

void outputs_commit(struct job *job) {
    for (size_t i = 0; i < job->operands.output_count && !job->error.status; i++) {
        const struct operand *output = &job->operands.outputs[i];
        struct resident *resident = output->resident;
        if (!output->block) continue;
        block_ref(output->block);
        block_unref(resident->block);
        resident->block = output->block;
        resident->shape = output->shape;
        resident->size = output->size;
        receipts_resize(&resident->receipts, output->size);
    }
}

bool outputs_await_checks(const struct job *job) {
    for (size_t i = 0; job->commands.header && i < job->operands.output_count; i++) {
        const struct operand *output = &job->operands.outputs[i];
        if (output->block && output_overwrites_input(job, output)) return true;
    }
    return false;
}
