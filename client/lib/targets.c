#include "client/lib/targets.h"

#include <string.h>

#include "client/lib/arguments.h"

struct target {
    struct target *next;
    const char *name;
    cld_type type;
    cld_shape shape;
    void *elements;
    cld_result *result;
};

cld_data cld_host_target(cld_type type, cld_shape shape, void *elements) {
    return (cld_data){CLD_PLACE_TARGET, type, shape, .elements = elements};
}

static bool refuse(cld_job *job, const char *name, const char *problem) {
    if (!name) return error_set(&job->error, CLD_INVALID, "the target: %s", problem);
    return error_set(&job->error, CLD_INVALID, "output \"%s\": %s", name, problem);
}

bool targets_add(cld_job *job, const char *name, const cld_data *data) {
    size_t bytes;
    if (!measure_tensor(name ? "output" : "the target", name, data->type, data->shape, &bytes,
                        &job->error))
        return false;
    if (bytes && !data->elements) return refuse(job, name, "its elements are NULL");
    struct arena *arena = &job->arena;
    struct target target = {
        job->targets, name ? arena_text(arena, name) : NULL, data->type,
        .shape = {data->shape.rank, ARENA_COPY(arena, data->shape.dims, data->shape.rank)},
        .elements = (void *)data->elements};
    job->targets = ARENA_COPY(arena, &target, 1);
    return job->error.status == CLD_OK;
}

static bool fits(const struct target *target, const cld_result *result) {
    bool equal = target->type == result->type && target->shape.rank == result->shape.rank;
    for (int32_t i = 0; equal && i < result->shape.rank; i++)
        equal = target->shape.dims[i] == result->shape.dims[i];
    return equal;
}

static bool find_result(cld_job *job, struct target *target) {
    for (size_t i = 0; i < job->result_count && !target->result; i++)
        if (!target->name || !strcmp(target->name, job->results[i].name))
            target->result = &job->results[i];
    if (!target->result) return refuse(job, target->name, "the program has no such output");
    if (!target->result->data) return refuse(job, target->name, "it is bound twice");
    return fits(target, target->result) ||
           refuse(job, target->name, "its type and shape are not the result's");
}

void targets_fill(cld_job *job) {
    for (struct target *target = job->targets; target; target = target->next)
        if (!find_result(job, target)) return;
    for (const struct target *target = job->targets; target; target = target->next) {
        if (!target->result->bytes) continue;
        memmove(target->elements, target->result->data, target->result->bytes);
        target->result->data = target->elements;
    }
}
