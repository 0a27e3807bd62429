#include "daemon/server/objects/job_object.h"

#include <stdlib.h>

#include "daemon/base/recycle.h"
#include "proto/unpack.h"

enum { FEW_CHARGES = 8, CHARGE_LIST_SIZE = FEW_CHARGES * sizeof(struct charge *) };

static struct recycler charge_lists;

static void drop_charges(struct job_object *job) {
    for (size_t i = 0; i < job->charge_count; i++) charge_drop(&job->charges[i]);
    if (job->charge_count > FEW_CHARGES) free(job->charges);
    else recycler_give(&charge_lists, job->charges, CHARGE_LIST_SIZE);
    job->charges = NULL;
    job->charge_count = 0;
}

static void clear(struct object *object) {
    struct job_object *job = (struct job_object *)object;
    drop_charges(job);
    while (job->buffer_count) remote_buffer_drop(&job->buffers[--job->buffer_count]);
    message_free(job->submit);
    job->submit = NULL;
    stored_program_unref(job->program);
    job->program = NULL;
}

// Dependencies are left only when a client's whole table goes, so they need no unlinking.
static void deinit(struct object *object) {
    struct job_object *job = (struct job_object *)object;
    free(job->dependencies);
    free(job->buffers);
}

const struct object_class job_class = {"a job", sizeof(struct job_object), clear, deinit};

// What the job uses

void job_object_hold_charge(struct job_object *job, const struct object *used) {
    size_t count = job->charge_count;
    if (!used->memory || (count && job->charges[count - 1] == used->memory)) return;
    if (!count) job->charges = allocate_recycled(&charge_lists, CHARGE_LIST_SIZE);
    if (count >= FEW_CHARGES)
        job->charges = reallocate(job->charges, count + 1, sizeof *job->charges);
    job->charges[job->charge_count++] = charge_ref(used->memory);
}

void job_object_hold_buffer(struct job_object *job, struct remote_buffer *buffer) {
    if (buffer->latest_job == job->head.serial) return;
    buffer->latest_job = job->head.serial;
    job->buffers = reallocate(job->buffers, job->buffer_count + 1, sizeof *job->buffers);
    job->buffers[job->buffer_count++] = remote_buffer_ref(buffer);
}

struct remote_buffer *job_object_find_buffer(const struct job_object *job, uint32_t handle) {
    for (size_t i = 0; i < job->buffer_count; i++)
        if (job->buffers[i]->handle == handle) return job->buffers[i];
    return NULL;
}

// Dependencies

void job_object_depend_on(struct job_object *job, struct job_object *predecessor) {
    struct dependency *dependency = &job->dependencies[job->dependency_count++];
    dependency->dependent = job;
    LIST_INSERT_HEAD(&predecessor->dependents, dependency, link);
    job->unmet_dependencies++;
}

static struct job_object *end_dependency(struct dependency *dependency) {
    struct job_object *dependent = dependency->dependent;
    LIST_REMOVE(dependency, link);
    dependency->dependent = NULL;
    dependent->unmet_dependencies--;
    return dependent;
}

struct job_object *job_object_take_dependent(struct job_object *job) {
    struct dependency *dependency = LIST_FIRST(&job->dependents);
    return dependency ? end_dependency(dependency) : NULL;
}

void job_object_drop_dependencies(struct job_object *job) {
    for (size_t i = 0; i < job->dependency_count; i++)
        if (job->dependencies[i].dependent) end_dependency(&job->dependencies[i]);
    free(job->dependencies);
    job->dependencies = NULL;
    job->dependency_count = 0;
}
