// The outputs of a job. Each stays where it arrived: in the completion, in the spill buffer, in
// memory that the daemon sent along, or in the caller's shared memory.
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "client/lib/client.h"
#include "client/lib/targets.h"
#include "proto/types.h"

// The most that the daemon may leave between two outputs.
enum { OUTPUT_PADDING = 4096 };

static char *slice(const struct mapping *mapping, uint64_t offset, size_t bytes) {
    bool inside = mapping && offset <= mapping->size && bytes <= mapping->size - offset;
    return inside ? mapping->data + offset : NULL;
}

static const struct shared_output *find_shared_output(const cld_job *job, const char *name) {
    for (const struct shared_output *output = job->shared_outputs; output; output = output->next)
        if (!output->name || strcmp(output->name, name) == 0) return output;
    return NULL;
}

char *results_locate(const cld_job *job, const Cld__Operand *output, size_t bytes) {
    const struct shared_output *shared = find_shared_output(job, output->name);
    if (shared) return bytes <= shared->size ? slice(shared->mapping, shared->offset, bytes) : NULL;
    const Cld__Region *region = output->region;
    return slice(region->shared ? job->spill : job->overflow, region->offset, bytes);
}

static const void *locate_on_host(cld_job *job, const Cld__Operand *output, size_t bytes) {
    static const max_align_t nothing;
    if (bytes == 0) return &nothing;
    if (output->place_case == CLD__OPERAND__PLACE_DATA)
        return output->data.len == bytes ? output->data.data : NULL;
    const char *data = results_locate(job, output, bytes);
    bool aligned = (uintptr_t)data % type_size((cld_type)output->type) == 0;
    return aligned ? data : ARENA_COPY(&job->arena, data, bytes);
}

static bool describe(cld_job *job, const Cld__Operand *output, cld_result *result) {
    *result = (cld_result){.size = sizeof(cld_result),
                           .type = (cld_type)output->type,
                           .name = output->name,
                           .shape = {(int32_t)output->n_dims, output->dims}};
    if (!tensor_bytes(result->type, output->n_dims, output->dims, &result->bytes)) return false;
    const struct shared_output *shared = find_shared_output(job, output->name);
    bool on_host = output->place_case == CLD__OPERAND__PLACE_DATA ||
                   output->place_case == CLD__OPERAND__PLACE_REGION;
    if (shared) result->data = results_locate(job, output, result->bytes);
    else if (on_host) result->data = locate_on_host(job, output, result->bytes);
    else return true;
    return result->data;
}

// Notes on the job's program or tensor how large a spill buffer its next job should get. That
// origin may have been freed, and its handle reused, which costs one badly sized buffer.
static void remember_spill_size(const cld_job *job, size_t size) {
    struct remote *origin = handles_find(&job->client->handles, job->origin, REMOTE_PROGRAM);
    if (!origin) origin = handles_find(&job->client->handles, job->origin, REMOTE_TENSOR);
    // The size shrinks slowly, since outputs often vary from job to job.
    size_t before = origin ? origin->spill_size - origin->spill_size / 64 : 0;
    if (origin) origin->spill_size = MAX(size, before > INLINE_DATA_LIMIT ? before : 0);
}

static void collect_launches(cld_job *job) {
    size_t count = job->completion->n_launches;
    if (count) job->launches = ARENA_NEW(&job->arena, cld_launch, count);
    for (size_t i = 0; job->launches && i < count; i++) {
        const Cld__Launch *launch = job->completion->launches[i];
        job->launches[i] =
            (cld_launch){sizeof(cld_launch), launch->kind,  launch->label, launch->start_ns,
                         launch->end_ns,     launch->flops, launch->bytes};
    }
}

static void collect_verdicts(cld_job *job) {
    if (job->completion->n_verdicts != job->verdict_count) {
        error_set(&job->error, CLD_INTERNAL, "the daemon garbled its verdicts");
        return;
    }
    for (size_t i = 0; i < job->verdict_count; i++) {
        const Cld__Verdict *verdict = job->completion->verdicts[i];
        if (job->verdicts[i].status != CLD_OK) continue;
        job->verdicts[i].status = (cld_status)verdict->status;
        job->verdicts[i].message = verdict->message;
    }
}

void results_collect(cld_job *job, int fd) {
    const Cld__Completion *completion = job->completion;
    if (fd >= 0) job->overflow = mapping_new(fd, PROT_READ, &job->error);
    job->results = ARENA_NEW(&job->arena, cld_result, completion->n_outputs);
    collect_launches(job);
    collect_verdicts(job);
    if (job->error.status != CLD_OK) return;

    size_t spill_size = 0;
    bool spill_used = false;
    for (size_t i = 0; i < completion->n_outputs; i++) {
        const Cld__Operand *output = completion->outputs[i];
        if (!describe(job, output, &job->results[i])) {
            error_set(&job->error, CLD_INTERNAL, "the daemon garbled output \"%s\"", output->name);
            return;
        }
        if (output->place_case != CLD__OPERAND__PLACE_REGION ||
            find_shared_output(job, output->name))
            continue;
        spill_size += roundup(job->results[i].bytes, OUTPUT_PADDING);
        spill_used |= output->region->shared != 0;
    }
    job->result_count = completion->n_outputs;
    targets_fill(job);
    remember_spill_size(job, spill_size);
    if (!spill_used) pool_return(job->client, &job->spill);
}

const cld_result *cld_job_output_at(cld_job *job, size_t index) {
    return cld_job_status(job) == CLD_OK && index < job->result_count ? &job->results[index] : NULL;
}

const cld_result *cld_job_output(cld_job *job, const char *name) {
    const cld_result *result;
    for (size_t i = 0; (result = cld_job_output_at(job, i)); i++)
        if (!name || strcmp(result->name, name) == 0) break;
    return result;
}

const cld_launch *cld_job_launch(cld_job *job, size_t index) {
    bool exists = cld_job_status(job) == CLD_OK && index < job->completion->n_launches;
    return exists ? &job->launches[index] : NULL;
}
