// Moves a job's data between the host and the device.
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/passes/lifetimes.h"
#include "daemon/worker/operands.h"

enum { INLINE_TOTAL = 1 << 20, HOST_ALIGNMENT = 64 };

static struct queue *queue_of(struct job *job) { return device_job_queue(job->worker->device); }

static struct place keep(struct job *job, struct block *block) {
    if (!block) return (struct place){0};
    LIST_ADD(&job->arena, job->blocks, block);
    return (struct place){block->memory};
}

static struct place borrow(struct job *job, size_t size) {
    return keep(job, block_take(job->worker->pool, size, &job->error));
}

// For data that is about to travel.
static void *host_room(struct job *job, size_t size) {
    return staging_take(&job->worker->staging, &job->slab, &job->arena, size);
}

// Where kernels can reach an operand's shared memory, if they can.
static struct place in_share(const struct operand *operand) {
    const struct share *share = operand->share;
    return share ? (struct place){share->memory, operand->host - share->bytes} : (struct place){0};
}

// Inputs

static bool came_in_frame(const struct operand *input) { return input->host && !input->share; }

// The header and the inputs that came in the frame go up together, in one write.
static void upload_parcel(struct job *job) {
    size_t size = BUFFER_ALIGNMENT;
    for (size_t i = 0; i < job->input_count; i++)
        if (came_in_frame(&job->inputs[i])) size += ROUND_UP(job->inputs[i].size, BUFFER_ALIGNMENT);
    if (job->bindings.header.memory ||
        (size == BUFFER_ALIGNMENT && !job->stage->executable->plan.uses_header))
        return;

    struct job_header *header = host_room(job, size);
    header->nonce = job->worker->nonce++;
    struct place place = job->bindings.header = borrow(job, size);
    place.offset = BUFFER_ALIGNMENT;
    for (size_t i = 0; i < job->input_count; i++) {
        const struct operand *input = &job->inputs[i];
        if (!came_in_frame(input)) continue;
        memcpy((char *)header + place.offset, input->host, input->size);
        job->values.items[i] = place;
        place.offset += ROUND_UP(input->size, BUFFER_ALIGNMENT);
    }
    queue_write(queue_of(job), job->bindings.header, header, size, &job->error);
}

static struct place place_input(struct job *job, const struct operand *input) {
    if (input->resident) return keep(job, block_ref(input->resident->block));
    struct place place = in_share(input);
    if (!input->share || place.memory) return place;
    place = borrow(job, input->size);
    queue_write(queue_of(job), place, input->host, input->size, &job->error);
    return place;
}

// Outputs

static void make_overflow(struct job *job) {
    int fd = job->overflow_fd = memfd_create("cld-outputs", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *bytes = MAP_FAILED;
    if (fd >= 0 && !ftruncate(fd, (off_t)job->overflow_size) &&
        !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
        bytes = mmap(NULL, job->overflow_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes != MAP_FAILED) job->overflow = bytes;
    else error_set(&job->error, CLD_NO_MEMORY, "no room for the outputs: %s", strerror(errno));
}

// Outputs that the client gave no place go in the frame, in its spill region, or in a new memfd.
static void place_on_host(struct job *job) {
    const Cld__Region *spill = job->submit->spill;
    size_t in_frame = 0, next = spill ? ROUND_UP(spill->offset, HOST_ALIGNMENT) : 0;
    for (struct operand *output = job->outputs; output < job->outputs + job->output_count;
         output++) {
        if (output->wire) continue;
        if (output->size <= MIN(INLINE_DATA_LIMIT, INLINE_TOTAL - in_frame)) {
            output->host = host_room(job, output->size);
            in_frame += output->size;
            continue;
        }
        cld__region__init(&output->region);
        output->region.size = output->size;
        bool spills = spill && next + output->size <= spill->offset + spill->size;
        size_t *end = spills ? &next : &job->overflow_size;
        output->region.offset = *end;
        *end += ROUND_UP(output->size, HOST_ALIGNMENT);
        if (!spills) continue;
        output->region.shared = spill->shared;
        output->share = job->spill;
        output->host = job->spill->bytes + output->region.offset;
    }
    if (job->overflow_size) make_overflow(job);
    for (size_t i = 0; i < job->output_count && job->overflow; i++)
        if (job->outputs[i].region.size && !job->outputs[i].share)
            job->outputs[i].host = job->overflow + job->outputs[i].region.offset;
}

static bool overwrites_input(const struct job *job, const struct operand *output) {
    for (const struct operand *input = job->inputs; input < job->inputs + job->input_count;
         input++) {
        if (output->resident && input->resident == output->resident) return true;
        if (output->share && input->share == output->share &&
            input->host < output->host + output->size && output->host < input->host + input->size)
            return true;
    }
    return false;
}

// An output that overwrites an input is computed elsewhere. A tensor then swaps its block.
static struct place place_output(struct job *job, struct operand *output) {
    bool in_place = !overwrites_input(job, output);
    if (!output->resident)
        return in_place && in_share(output).memory ? in_share(output) : borrow(job, output->size);
    struct block *own = output->resident->block;
    output->block = in_place && output->size == output->resident->size
                        ? block_ref(own)
                        : block_take(job->worker->pool, output->size, &job->error);
    return keep(job, output->block);
}

static void deliver(struct job *job, const struct operand *output, struct place from) {
    struct resident *resident = output->resident;
    if (job->error.status) return;
    if (!resident) {
        if (from.memory != in_share(output).memory)
            queue_read(queue_of(job), output->host, from, output->size, &job->error);
        return;
    }
    block_ref(output->block);
    block_unref(resident->block);
    resident->block = output->block;
    resident->shape = output->shape;
    resident->size = output->size;
}

void stage_bind(struct job *job) {
    const struct plan *plan = &job->stage->executable->plan;
    for (size_t i = job->values.count; i < job->input_count; i++)
        LIST_ADD(&job->arena, job->values, place_input(job, &job->inputs[i]));
    upload_parcel(job);

    struct place *results = ARENA_NEW(&job->arena, struct place, plan->results.count);
    for (size_t i = 0; i < plan->results.count; i++) {
        const struct result *result = &plan->results.items[i];
        if (job->stage->is_last) {
            output_accept(job, &job->outputs[i], result->type, &result->shape, result->size);
        } else {
            results[i] = borrow(job, result->size);
            LIST_ADD(&job->arena, job->values, results[i]);
        }
    }
    if (job->stage->is_last && !job->error.status) {
        place_on_host(job);
        for (size_t i = 0; i < job->output_count; i++)
            results[i] = place_output(job, &job->outputs[i]);
    }
    if (plan->scratch_size)
        job->scratch = block_take(job->worker->pool, plan->scratch_size, &job->error);
    job->bindings.values = job->values.items;
    job->bindings.results = results;
    job->bindings.scratch.memory = job->scratch ? job->scratch->memory : NULL;
}

void stage_collect(struct job *job) {
    const struct prepared_stage *stage = job->stage;
    const struct plan *plan = &stage->executable->plan;
    if (plan->checks.count && plan->uses_header) {
        job->header = host_room(job, sizeof *job->header);
        queue_read(queue_of(job), job->header, job->bindings.header, sizeof *job->header,
                   &job->error);
    }
    if (stage->is_last) {
        for (size_t i = 0; i < job->output_count; i++)
            deliver(job, &job->outputs[i], job->bindings.results[i]);
        return;
    }
    job->answer = host_room(job, stage->question_size);
    queue_read(queue_of(job), job->answer, job->values.items[stage->question], stage->question_size,
               &job->error);
}

void operands_copy(struct job *job) {
    struct operand *source = job->inputs, *target = job->outputs;
    if (!output_accept(job, target, source->type, &source->shape, source->size)) return;
    struct place from = source->resident ? place_input(job, source) : (struct place){0};
    if (!target->resident) {
        place_on_host(job);
        deliver(job, target, from);
        return;
    }
    struct place to = place_output(job, target);
    if (source->resident) queue_copy(queue_of(job), to, from, source->size, &job->error);
    else queue_write(queue_of(job), to, source->host, source->size, &job->error);
    deliver(job, target, to);
}
