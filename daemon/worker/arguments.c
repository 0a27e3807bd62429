#include "daemon/worker/arguments.h"

#include "daemon/worker/operands.h"
#include <string.h>

static bool match_one(struct job *job, const Cld__Argument *argument, struct operand *operand) {
    const Cld__Operand *wire = operand->wire;
    if (!argument_is_memory(argument) && argument->kind != ARGUMENT(VALUE)) {
        *operand = (struct operand){.name = operand->name};
        return true;
    }
    const char *what = arena_format(&job->arena, "argument \"%s\"", operand->name);
    if (!wire) return error_set(&job->error, CLD_INVALID, "%s has no data", what);
    if (argument->kind != ARGUMENT(RETURN) || wire->place_case != CLD__OPERAND__PLACE__NOT_SET)
        return operand_inspect(job, operand, what, argument->kind != ARGUMENT(WRITE));
    operand->type = wire->type;
    return read_shape(wire->type, wire->n_dims, wire->dims, &operand->shape, &operand->size, what,
                      &job->error);
}

bool arguments_match(struct job *job, Cld__Argument *const *arguments) {
    job->inputs = job->given;
    job->input_count = job->given_count;
    job->outputs = ARENA_NEW(&job->arena, struct operand, job->given_count);
    for (size_t i = 0; i < job->given_count; i++) {
        struct operand *operand = &job->given[i];
        if (!match_one(job, arguments[i], operand)) return false;
        struct operand fresh = {
            .name = operand->name, .type = operand->type, operand->shape, operand->size};
        if (operand->resident && arguments[i]->kind == ARGUMENT(RETURN))
            job->hidden_bytes += operand->size;
        if (argument_changes(arguments[i]))
            job->outputs[job->output_count++] =
                arguments[i]->kind == ARGUMENT(WRITE) ? *operand : fresh;
    }
    return true;
}

static bool is_overwritten(const struct job *job, const struct operand *input) {
    for (size_t i = 0; i < job->output_count; i++)
        if (operands_overlap(input, &job->outputs[i])) return true;
    return false;
}

static bool is_small(const struct operand *input) {
    return !input->claim && !input->share && input->size && input->size <= INLINE_DATA_LIMIT;
}

// Small data needs no transfer where kernels work in the slab. `output` is NULL if it is only read.
static struct place place_in_slab(struct job *job, const struct operand *input,
                                  const struct operand *output) {
    if (!is_small(input) || !device_info(job->worker->device)->works_in_host_memory)
        return (struct place){0};
    char *room = output ? output->host : job_host_room(job, input->size);
    if (!slab_holds(&job->slab, room)) return (struct place){0};
    if (input->host) memcpy(room, input->host, input->size);
    LIST_ADD(&job->arena, job->wraps,
             memory_wrap(job->worker->device, room, input->size, &job->error));
    return (struct place){job->wraps.items[job->wraps.count - 1]};
}

static size_t room_in_parcel(const struct job *job, const Cld__Argument *argument,
                             const struct operand *input) {
    const struct device_info *info = device_info(job->worker->device);
    // A simulator finds a stray access only if it leaves the whole buffer.
    bool travels = !info->works_in_host_memory && !info->is_simulator;
    return travels && argument_is_memory(argument) && is_small(input)
               ? ROUND_UP(input->size, info->sub_buffer_alignment)
               : 0;
}

// Elsewhere it goes up together, since each write takes about as long as a launch.
static void place_in_parcel(struct job *job, Cld__Argument *const *arguments,
                            struct place *places) {
    size_t size = 0;
    for (size_t i = 0; i < job->input_count; i++)
        size += room_in_parcel(job, arguments[i], &job->inputs[i]);
    if (!size) return;
    char *parcel = job_host_room(job, size);
    job->run.parcel = job_borrow(job, size).memory;
    job_add_transfer(job, &job->run.uploads, (struct place){job->run.parcel}, parcel, size, NULL);
    for (size_t i = 0, at = 0; i < job->input_count; i++) {
        const struct operand *input = &job->inputs[i];
        size_t room = room_in_parcel(job, arguments[i], input);
        if (!room) continue;
        if (input->host) memcpy(parcel + at, input->host, input->size);
        places[i] = (struct place){job->run.parcel, at};
        at += room;
    }
}

struct place *arguments_bind(struct job *job, Cld__Argument *const *arguments, unsigned rules) {
    struct place *places = ARENA_NEW(&job->arena, struct place, job->input_count);
    const struct operand *output = job->outputs;
    outputs_place_on_host(job);
    place_in_parcel(job, arguments, places);
    for (size_t i = 0; i < job->input_count && !job->error.status; i++) {
        struct operand *input = &job->inputs[i];
        if (!argument_is_memory(arguments[i])) continue;
        bool changes = argument_changes(arguments[i]);
        if (places[i].memory) {
            if (changes) operand_store(job, output++, places[i]);
            continue;
        }
        if ((places[i] = place_in_slab(job, input, changes ? output : NULL)).memory) {
            output += changes;
            continue;
        }
        struct place home = operand_home(job, input);
        bool in_place = home.memory && arguments[i]->kind != ARGUMENT(RETURN) &&
                        !(rules & ARGUMENTS_START_AT_ZERO && home.offset) &&
                        !(rules & ARGUMENTS_STAY_APART && !changes && is_overwritten(job, input));
        places[i] = in_place ? home : operand_fetch(job, input);
        if (changes && in_place) operand_will_change(job, output++);
        else if (changes) operand_store(job, output++, places[i]);
    }
    return places;
}
