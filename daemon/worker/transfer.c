// Finds places for a job's data, and lists what must move between the host and the device.
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/compiler/codegen/lifetimes.h"
#include "daemon/worker/call.h"
#include "daemon/worker/operands.h"
#include "daemon/worker/pressure.h"

enum { INLINE_TOTAL = 1 << 20, HOST_ALIGNMENT = 64 };

struct place job_keep(struct job *job, struct block *block) {
    if (!block) return (struct place){0};
    LIST_ADD(&job->arena, job->blocks, block);
    return (struct place){block->memory};
}

struct place job_borrow(struct job *job, size_t size) {
    return job_keep(job, block_take(job->worker->pool, size, &job->error));
}

// The data of a batch's members travels through the batch's slab.
void *job_host_room(struct job *job, size_t size) {
    return job->batch ? arena_allocate(&job->arena, size, 1)
                      : staging_take(&job->worker->staging, &job->slab, &job->arena, size);
}

void job_add_transfer(struct job *job, transfer_list *list, struct place place, char *host,
                      size_t size, const struct share *share) {
    bool direct = share ? share->direct : slab_holds(&job->slab, host);
    if (size) LIST_ADD(&job->arena, *list, {place, host, size, direct});
}

static struct place in_slab(const struct job *job, const char *bytes) {
    return staging_place(&job->worker->staging, &job->slab, bytes);
}

// Inputs

static bool came_in_frame(const struct operand *input) { return input->host && !input->share; }

// The header and the inputs that came in the frame go up together, in one write.
static void upload_parcel(struct job *job) {
    size_t size = BUFFER_ALIGNMENT;
    for (size_t i = 0; i < job->input_count; i++)
        if (came_in_frame(&job->inputs[i])) size += ROUND_UP(job->inputs[i].size, BUFFER_ALIGNMENT);
    if (job->run.bindings.header.memory ||
        (size == BUFFER_ALIGNMENT && !job->stage->executable->plan.uses_header))
        return;

    struct job_header *header = job_host_room(job, size);
    header->nonce = job->worker->nonce++;
    struct place *start = &job->run.bindings.header;
    *start = in_slab(job, (char *)header);
    if (!start->memory) {
        *start = job_borrow(job, size);
        job_add_transfer(job, &job->run.uploads, *start, (char *)header, size, NULL);
    }
    for (size_t i = 0, at = BUFFER_ALIGNMENT; i < job->input_count; i++) {
        const struct operand *input = &job->inputs[i];
        if (!came_in_frame(input)) continue;
        memcpy((char *)header + at, input->host, input->size);
        job->values.items[i] = (struct place){start->memory, start->offset + at};
        at += ROUND_UP(input->size, BUFFER_ALIGNMENT);
    }
}

// Those that came in the frame get their places later, all together.
static struct place place_input(struct job *job, const struct operand *input) {
    struct place home = operand_home(job, input);
    if (!input->view && !input->share) return home;
    return home.memory && (!input->view || home.offset % BUFFER_ALIGNMENT == 0)
               ? home
               : operand_fetch(job, input);
}

// Outputs

static void make_overflow(struct job *job) {
    if (!pressure_admit_overflow(job, job->overflow_size)) return;
    int fd = job->overflow_fd = memfd_create("cld-outputs", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *bytes = MAP_FAILED;
    if (fd >= 0 && !ftruncate(fd, (off_t)job->overflow_size) &&
        !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
        bytes = mmap(NULL, job->overflow_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes != MAP_FAILED) job->overflow = bytes;
    else error_set(&job->error, CLD_NO_MEMORY, "no room for the outputs: %s", strerror(errno));
}

// Outputs that the client gave no place go in the frame, in its spill region, or in a new memfd.
void outputs_place_on_host(struct job *job) {
    const Cld__Region *spill = job->submit->spill;
    size_t in_frame = 0, next = spill ? ROUND_UP(spill->offset, HOST_ALIGNMENT) : 0;
    for (struct operand *output = job->outputs; output < job->outputs + job->output_count;
         output++) {
        if (output->wire) continue;
        if (output->size <= MIN(INLINE_DATA_LIMIT, INLINE_TOTAL - in_frame)) {
            output->host = job_host_room(job, output->size);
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
        pressure_admit_operands(job, output, 1);
    }
    if (job->overflow_size) make_overflow(job);
    for (size_t i = 0; i < job->output_count && job->overflow; i++)
        if (job->outputs[i].region.size && !job->outputs[i].share)
            job->outputs[i].host = job->overflow + job->outputs[i].region.offset;
}

void outputs_place(struct job *job) {
    const struct plan *plan = &job->stage->executable->plan;
    if (job->outputs_placed) return;
    job->outputs_placed = true;
    for (size_t i = 0; i < job->output_count; i++) {
        const struct result *result = &plan->results.items[i];
        output_accept(job, &job->outputs[i], result->type, &result->shape, result->size);
    }
    if (!job->error.status) outputs_place_on_host(job);
}

// An output that overwrites an input is computed elsewhere. A tensor then swaps its block.
struct place output_place(struct job *job, struct operand *output) {
    bool in_place = !overwrites_input(job, output);
    if (output->resident) {
        struct block *own = output->resident->block;
        output->block = block_is_writable(own) && in_place && output->size == output->resident->size
                            ? block_ref(own)
                            : block_take(job->worker->pool, output->size, &job->error);
        return job_keep(job, output->block);
    }
    if (in_place && output->share && output->share->memory) return operand_home(job, output);
    if (in_slab(job, output->host).memory) return in_slab(job, output->host);
    struct place place = job_borrow(job, output->size);
    operand_store(job, output, place);
    return place;
}

// Not before, or a job that is cancelled would leave a tensor with a block that is half written.
void outputs_commit(struct job *job) {
    for (size_t i = 0; i < job->output_count && !job->error.status; i++) {
        const struct operand *output = &job->outputs[i];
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

// Or one bad label would spoil the weights that a step of training replaces.
bool outputs_await_checks(const struct job *job) {
    for (size_t i = 0; job->run.header && !job->crew && i < job->output_count; i++)
        if (job->outputs[i].resident && overwrites_input(job, &job->outputs[i])) return true;
    return false;
}

// Whole runs

void run_bind_plan(struct job *job) {
    const struct plan *plan = &job->stage->executable->plan;
    struct run *run = &job->run;
    upload_parcel(job);
    if (plan->scratch_size)
        run->scratch = block_take(job->worker->pool, plan->scratch_size, &job->error);
    run->bindings.values = job->values.items;
    run->bindings.scratch.memory = run->scratch ? run->scratch->memory : NULL;
    if (!plan->checks.count || !plan->uses_header) return;
    run->header = job_host_room(job, sizeof *run->header);
    job_add_transfer(job, &run->downloads, run->bindings.header, (char *)run->header,
                     sizeof *run->header, NULL);
}

void stage_bind(struct job *job) {
    const struct prepared_stage *stage = job->stage;
    const struct plan *plan = &stage->executable->plan;
    for (size_t i = job->values.count; i < job->input_count; i++)
        LIST_ADD(&job->arena, job->values, place_input(job, &job->inputs[i]));
    if (stage->is_last) outputs_place(job);
    struct place *results = ARENA_NEW(&job->arena, struct place, plan->results.count);
    for (size_t i = 0; i < plan->results.count && !job->error.status; i++) {
        results[i] = stage->is_last ? output_place(job, &job->outputs[i])
                                    : job_borrow(job, plan->results.items[i].size);
        if (!stage->is_last) LIST_ADD(&job->arena, job->values, results[i]);
    }
    job->run.bindings.results = results;
    run_bind_plan(job);
    if (stage->is_last || job->error.status) return;
    job->run.answer = job_host_room(job, stage->readback_size);
    if (stage->call) call_bind_in_graph(job);
    else
        job_add_transfer(job, &job->run.downloads, job->values.items[stage->readback],
                         job->run.answer, stage->readback_size, NULL);
}
