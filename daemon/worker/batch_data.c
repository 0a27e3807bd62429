// Joins the inputs of a batch's members, and parts its results.
#include <string.h>

#include "daemon/worker/batch.h"
#include "daemon/worker/operands.h"

// A result up to this size is read back whole, since each read costs as much as copying that does.
enum { WHOLE_READ = 256 << 10 };

// A member's output, to be copied out of its slot once that has been read back.
struct delivery {
    const struct operand *output;
    char *slot;
    struct shape slot_shape;
};

// Copies between a dense tensor and the first corner of a larger one, from `axis` on.
static void copy_corner(char *small, const struct shape *part, char *large,
                        const struct shape *whole, int axis, size_t element, bool to_large) {
    size_t small_step = element * shape_count_over(part, AXES(axis + 1, MAX_RANK));
    size_t large_step = element * shape_count_over(whole, AXES(axis + 1, MAX_RANK));
    int64_t count = part->rank ? part->dims[axis] : 1;
    if (small_step == large_step) {
        memcpy(to_large ? large : small, to_large ? small : large, small_step * count);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        copy_corner(small + i * small_step, part, large + i * large_step, whole, axis + 1, element,
                    to_large);
}

// Whether the corner is one run of bytes.
static bool is_one_run(const struct shape *part, const struct shape *whole) {
    int axis = 0;
    while (axis < part->rank && part->dims[axis] == 1) axis++;
    axis_set inner = AXES(axis + 1, MAX_RANK);
    return shape_count_over(part, inner) == shape_count_over(whole, inner);
}

static struct shape slot_shape_of(const struct result *result) {
    struct shape shape = {result->shape.rank - 1};
    memcpy(shape.dims, result->shape.dims + 1, shape.rank * sizeof *shape.dims);
    return shape;
}

static bool lies_in_slot(cld_type type, const struct shape *part, const struct result *result,
                         int64_t slots) {
    bool fits = type == result->type && result->shape.rank == part->rank + 1 &&
                result->shape.dims[0] == slots;
    for (int axis = 0; fits && axis < part->rank; axis++)
        fits = part->dims[axis] <= result->shape.dims[axis + 1];
    return fits;
}

bool member_fits(const struct job *member, const struct prepared_stage *batch_stage) {
    const struct plan *own = &member->stage->executable->plan;
    for (size_t i = 0; i < own->results.count; i++)
        if (!lies_in_slot(own->results.items[i].type, &own->results.items[i].shape,
                          &batch_stage->executable->plan.results.items[i], batch_stage->slots))
            return false;
    return true;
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

// `shape` is that of one slot. Spare slots and padding hold the input's filler, or zeros.
static struct place join_input(struct job *batch, size_t index, const struct shape *shape) {
    const struct crew *crew = batch->crew;
    cld_type type = crew->members->job->inputs[index].type;
    size_t slot_size = shape_count(shape) * type_size(type), size = batch->stage->slots * slot_size;
    if (!size) return (struct place){0};
    struct place place = job_borrow(batch, size);
    bool as_they_are = true;
    for (size_t slot = 0; slot < crew->count; slot++) {
        const struct operand *input = &crew->members[slot].job->inputs[index];
        as_they_are &= input->share && input->size == slot_size;
    }

    char *joined = as_they_are ? NULL : job_host_room(batch, size);
    if (joined) fill(joined, type, batch->program->batching.paddings[index].filler, size);
    for (size_t slot = 0; slot < crew->count; slot++) {
        const struct operand *input = &crew->members[slot].job->inputs[index];
        size_t start = slot * slot_size;
        if (joined)
            copy_corner(input->host, &input->shape, joined + start, shape, 0, type_size(type),
                        true);
        else
            job_add_transfer(batch, &batch->run.uploads, advanced(place, start), input->host,
                             input->size, input->share);
    }
    size_t used = crew->count * slot_size;
    if (joined) job_add_transfer(batch, &batch->run.uploads, place, joined, size, NULL);
    else if (used < size)
        LIST_ADD(&batch->arena, batch->run.before, {advanced(place, used), .size = size - used});
    return place;
}

// Outputs

static char *read_back(struct job *batch, struct place place, size_t size) {
    char *bytes = job_host_room(batch, size);
    job_add_transfer(batch, &batch->run.downloads, place, bytes, size, NULL);
    return bytes;
}

// Whatever went before, no byte reaches a member from outside its own slot.
static struct place part_result(struct job *batch, size_t index, const struct result *result) {
    struct crew *crew = batch->crew;
    struct place place = job_borrow(batch, result->size);
    size_t slot_size = result->size / batch->stage->slots;
    char *whole =
        result->size <= WHOLE_READ ? read_back(batch, place, crew->count * slot_size) : NULL;
    for (size_t slot = 0; slot < crew->count; slot++) {
        const struct job *member = crew->members[slot].job;
        const struct operand *output = &member->outputs[index];
        if (member->error.status || !output->size) continue;
        if (!lies_in_slot(output->type, &output->shape, result, batch->stage->slots)) {
            error_set(&batch->error, CLD_INTERNAL, "a job's output does not fit its slot");
            break;
        }
        struct delivery delivery = {output, .slot_shape = slot_shape_of(result)};
        size_t start = slot * slot_size;
        bool one_run = is_one_run(&output->shape, &delivery.slot_shape);
        if (!whole && one_run && output->size > INLINE_DATA_LIMIT) {
            job_add_transfer(batch, &batch->run.downloads, advanced(place, start), output->host,
                             output->size, output->share);
            continue;
        }
        delivery.slot =
            whole ? whole + start
                  : read_back(batch, advanced(place, start), one_run ? output->size : slot_size);
        LIST_ADD(&batch->arena, crew->deliveries, delivery);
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
        copy_corner(output->host, &output->shape, delivery->slot, &delivery->slot_shape, 0,
                    type_size(output->type), false);
    }
}
