#include "daemon/worker/scheduling/batch_data.h"

#include <string.h>

#include "daemon/worker/jobs/run_job.h"

// A result up to this size is read back whole, since a read costs as much as copying so much.
enum { WHOLE_READ = 256 << 10 };

struct delivery {
    const struct operand *output;
    char *slot;
    struct shape slot_shape;
};

// A batch that is being bound.
struct batch_binding {
    struct commands *commands;
    struct workspace *workspace;
    const struct cached_plan *plan;
    struct job *const *members;
    size_t count;
    struct deliveries *deliveries;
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

static bool is_contiguous(const struct shape *part, const struct shape *whole) {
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

bool batch_data_fits(const struct job *member, const struct cached_plan *batch_plan) {
    const struct plan *own = &member->plan->executable->plan;
    for (size_t i = 0; i < own->results.count; i++)
        if (!lies_in_slot(own->results.items[i].type, &own->results.items[i].shape,
                          &batch_plan->executable->plan.results.items[i], batch_plan->slots))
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

// `shape` is the shape of one slot. Spare slots and padding hold the input's filler, or zeros.
static struct place join_input(const struct batch_binding *batch, size_t index,
                               const struct shape *shape) {
    cld_type type = batch->members[0]->operands.inputs[index].type;
    size_t slot_size = shape_count(shape) * type_size(type), size = batch->plan->slots * slot_size;
    if (!size) return (struct place){0};
    struct place place = workspace_allocate(batch->workspace, size);
    bool go_straight = true;
    for (size_t slot = 0; slot < batch->count; slot++) {
        const struct operand *input = &batch->members[slot]->operands.inputs[index];
        go_straight &= input->shared && input->size == slot_size;
    }

    char *joined = go_straight ? NULL : workspace_allocate_host(batch->workspace, size);
    if (joined) fill(joined, type, batch->plan->program->batching.paddings[index].filler, size);
    for (size_t slot = 0; slot < batch->count; slot++) {
        const struct operand *input = &batch->members[slot]->operands.inputs[index];
        size_t start = slot * slot_size;
        if (joined)
            copy_corner(input->host, &input->shape, joined + start, shape, 0, type_size(type),
                        true);
        else
            commands_upload(batch->commands, advanced(place, start), input->host, input->size,
                            input->shared);
    }
    size_t used = batch->count * slot_size;
    if (joined) commands_upload(batch->commands, place, joined, size, NULL);
    else if (used < size)
        commands_copy_before(batch->commands,
                             (struct device_copy){advanced(place, used), .size = size - used});
    return place;
}

// Outputs

// This checks the shapes once more, so that no fault elsewhere can give a member a byte from
// outside its own slot.
static struct place split_result(const struct batch_binding *batch, size_t index,
                                 const struct result *result) {
    struct commands *commands = batch->commands;
    struct place place = workspace_allocate(batch->workspace, result->size);
    size_t slot_size = result->size / batch->plan->slots;
    char *whole = result->size <= WHOLE_READ
                      ? commands_read_back(commands, place, batch->count * slot_size)
                      : NULL;
    for (size_t slot = 0; slot < batch->count; slot++) {
        const struct job *member = batch->members[slot];
        const struct operand *output = &member->operands.outputs[index];
        if (member->error.status || !output->size) continue;
        if (!lies_in_slot(output->type, &output->shape, result, batch->plan->slots)) {
            error_set(batch->workspace->error, CLD_INTERNAL,
                      "a job's output does not fit its slot");
            break;
        }
        struct delivery delivery = {output, .slot_shape = slot_shape_of(result)};
        struct place start = advanced(place, slot * slot_size);
        bool contiguous = is_contiguous(&output->shape, &delivery.slot_shape);
        if (!whole && contiguous && output->size > INLINE_DATA_LIMIT) {
            commands_download(commands, output->host, start, output->size, output->shared);
            continue;
        }
        delivery.slot =
            whole ? whole + slot * slot_size
                  : commands_read_back(commands, start, contiguous ? output->size : slot_size);
        LIST_ADD(batch->workspace->arena, batch->deliveries->list, delivery);
    }
    return place;
}

void batch_data_bind(struct commands *commands, struct cached_plan *plan,
                     struct job *const *members, size_t count, struct deliveries *deliveries) {
    struct batch_binding batch = {commands, commands->workspace, plan, members, count, deliveries};
    struct arena *arena = commands->workspace->arena;
    size_t input_count = members[0]->operands.input_count;
    const struct shape *const *shapes = plan_key_unpack(arena, &plan->key, input_count).inputs;
    struct place *values = ARENA_NEW(arena, struct place, input_count);
    for (size_t i = 0; i < input_count; i++)
        if (shapes[i]) values[i] = join_input(&batch, i, shapes[i]);

    for (size_t i = 0; i < count; i++) run_job_place_outputs(members[i]);
    size_t result_count = plan->executable->plan.results.count;
    struct place *results = ARENA_NEW(arena, struct place, result_count);
    for (size_t i = 0; i < result_count; i++)
        results[i] = split_result(&batch, i, &plan->executable->plan.results.items[i]);
    commands_bind_plan(commands, plan->executable, values, results);
}

void batch_data_deliver(const struct deliveries *deliveries) {
    for (size_t i = 0; i < deliveries->list.count; i++) {
        const struct delivery *delivery = &deliveries->list.items[i];
        const struct operand *output = delivery->output;
        copy_corner(output->host, &output->shape, delivery->slot, &delivery->slot_shape, 0,
                    type_size(output->type), false);
    }
}
