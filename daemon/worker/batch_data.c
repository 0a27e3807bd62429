// Joins the inputs of a batch's members, and parts its results.
#include <string.h>

#include "daemon/worker/batch.h"
#include "daemon/worker/operands.h"

// A result up to this size is read back whole, since each read costs as much as copying that does.
enum { WHOLE_READ = 256 << 10 };

// A member's output, to be copied out of what was read back.
struct delivery {
    const struct operand *output;
    char *from;
    const struct shape *shape; // Of the tensor that `from` points into.
};

// Copies between a dense tensor and the first corner of a larger one, from `axis` on.
static void copy_corner(char *small, const struct shape *part, char *large,
                        const struct shape *whole, int axis, size_t element, bool to_large) {
    size_t small_step = element * shape_count_over(part, AXES(axis + 1, part->rank));
    size_t large_step = element * shape_count_over(whole, AXES(axis + 1, whole->rank));
    if (small_step == large_step) {
        memcpy(to_large ? large : small, to_large ? small : large, small_step * part->dims[axis]);
        return;
    }
    for (int64_t i = 0; i < part->dims[axis]; i++)
        copy_corner(small + i * small_step, part, large + i * large_step, whole, axis + 1, element,
                    to_large);
}

// Whether that corner is one run of bytes.
static bool is_one_run(const struct shape *part, const struct shape *whole) {
    int axis = 0;
    while (axis < part->rank && part->dims[axis] == 1) axis++;
    axis_set inner = axis < part->rank ? AXES(axis + 1, part->rank) : 0;
    return shape_count_over(part, inner) == shape_count_over(whole, inner);
}

static struct place advanced(struct place place, size_t bytes) {
    return (struct place){place.memory, place.offset + bytes};
}

// Inputs

static void fill(char *bytes, cld_type type, union scalar filler, size_t size) {
    if (!filler.whole) return;
    scalar_write(type, filler, bytes, 0);
    for (size_t done = type_size(type); done < size; done *= 2)
        memcpy(bytes + done, bytes, MIN(done, size - done));
}

static struct place join_input(struct job *batch, size_t index, const struct shape *shape) {
    const struct crew *crew = batch->crew;
    cld_type type = crew->members->job->inputs[index].type;
    size_t size = shape_count(shape) * type_size(type), row = size / shape->dims[0];
    struct place place = job_borrow(batch, size);
    bool as_they_are = true;
    for (const struct member *member = crew->members; member < crew->members + crew->count;
         member++) {
        const struct operand *input = &member->job->inputs[index];
        as_they_are &= input->share && input->size == member->rows * row;
    }

    char *joined = as_they_are ? NULL : job_host_room(batch, size);
    if (joined) fill(joined, type, batch->program->batching.paddings[index].filler, size);
    for (const struct member *member = crew->members; member < crew->members + crew->count;
         member++) {
        const struct operand *input = &member->job->inputs[index];
        size_t start = member->first_row * row;
        if (joined)
            copy_corner(input->host, &input->shape, joined + start, shape, 0, type_size(type),
                        true);
        else
            job_add_transfer(batch, &batch->run.uploads, advanced(place, start), input->host,
                             input->size, input->share);
    }
    size_t used = crew->rows * row;
    if (joined) job_add_transfer(batch, &batch->run.uploads, place, joined, size, NULL);
    else
        queue_zero(device_queue(batch->worker->device, batch->run.bindings.lane),
                   advanced(place, used), size - used, &batch->error);
    return place;
}

// Outputs

static char *read_back(struct job *batch, struct place place, size_t size) {
    char *bytes = job_host_room(batch, size);
    job_add_transfer(batch, &batch->run.downloads, place, bytes, size, NULL);
    return bytes;
}

static struct place part_result(struct job *batch, size_t index, const struct result *result) {
    struct crew *crew = batch->crew;
    struct place place = job_borrow(batch, result->size);
    size_t row = result->size / result->shape.dims[0];
    char *whole = result->size <= WHOLE_READ ? read_back(batch, place, crew->rows * row) : NULL;
    for (const struct member *member = crew->members; member < crew->members + crew->count;
         member++) {
        const struct operand *output = &member->job->outputs[index];
        if (member->job->error.status || !output->size) continue;
        size_t start = member->first_row * row;
        bool one_run = is_one_run(&output->shape, &result->shape);
        if (!whole && one_run && output->size > INLINE_DATA_LIMIT) {
            job_add_transfer(batch, &batch->run.downloads, advanced(place, start), output->host,
                             output->size, output->share);
            continue;
        }
        char *from = whole ? whole + start
                           : read_back(batch, advanced(place, start),
                                       one_run ? output->size : member->rows * row);
        LIST_ADD(&batch->arena, crew->deliveries, {output, from, &result->shape});
    }
    return place;
}

void batch_bind(struct job *batch) {
    const struct plan *plan = &batch->stage->executable->plan;
    size_t input_count = batch->crew->members->job->input_count;
    const struct shape *const *shapes =
        stage_key_read(&batch->arena, &batch->key, input_count).inputs;
    for (size_t i = 0; i < input_count; i++)
        LIST_ADD(&batch->arena, batch->values,
                 shapes[i] ? join_input(batch, i, shapes[i]) : (struct place){0});
    for (size_t i = 0; i < batch->crew->count; i++) outputs_place(batch->crew->members[i].job);
    struct place *results = ARENA_NEW(&batch->arena, struct place, plan->results.count);
    for (size_t i = 0; i < plan->results.count; i++)
        results[i] = part_result(batch, i, &plan->results.items[i]);
    batch->run.bindings.results = results;
    run_bind_plan(batch);
}

void batch_deliver(const struct job *batch) {
    for (size_t i = 0; i < batch->crew->deliveries.count; i++) {
        const struct delivery *delivery = &batch->crew->deliveries.items[i];
        const struct operand *output = delivery->output;
        copy_corner(output->host, &output->shape, delivery->from, delivery->shape, 0,
                    type_size(output->type), false);
    }
}
