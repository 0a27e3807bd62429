#include "daemon/worker/jobs/arguments.h"

#include <string.h>

#include "daemon/worker/jobs/outputs.h"
#include "daemon/worker/jobs/places.h"
#include "daemon/worker/jobs/references.h"

static enum operand_use use_of(const Cld__Argument *argument) {
    return argument->kind == ARGUMENT(WRITE) ? OPERAND_OUTPUT : OPERAND_INPUT;
}

void arguments_hold(struct job *job, Cld__Argument *const *arguments, size_t count) {
    job_expect_operands(job, count);
    for (size_t i = 0; i < count; i++)
        job_hold_operands(job, &arguments[i]->operand, 1, use_of(arguments[i]));
    job_hold_spill(job);
}

static bool check_one(struct job *job, const Cld__Argument *argument, struct operand *operand) {
    const Cld__Operand *wire = operand->wire;
    if (!argument_is_memory(argument) && argument->kind != ARGUMENT(VALUE)) {
        *operand = (struct operand){.name = operand->name};
        return true;
    }
    const char *what = arena_format(&job->arena, "argument \"%s\"", operand->name);
    if (!wire) return error_set(&job->error, CLD_INVALID, "%s has no data", what);
    if (argument->kind != ARGUMENT(RETURN) || wire->place_case != CLD__OPERAND__PLACE__NOT_SET)
        return operand_inspect(operand, use_of(argument), what, &job->error);
    operand->type = wire->type;
    return read_shape(wire->type, wire->n_dims, wire->dims, &operand->shape, &operand->size, what,
                      &job->error);
}

bool arguments_check(struct job *job, Cld__Argument *const *arguments) {
    struct job_operands *operands = &job->operands;
    operands->inputs = operands->given;
    operands->input_count = operands->given_count;
    operands->outputs = ARENA_NEW(&job->arena, struct operand, operands->given_count);
    for (size_t i = 0; i < operands->given_count; i++) {
        struct operand *operand = &operands->given[i];
        if (!check_one(job, arguments[i], operand)) return false;
        struct operand returned = {
            .name = operand->name, .type = operand->type, operand->shape, operand->size};
        if (argument_changes(arguments[i]))
            operands->outputs[operands->output_count++] =
                arguments[i]->kind == ARGUMENT(WRITE) ? *operand : returned;
    }
    return true;
}

void arguments_demand(const struct job *job, Cld__Argument *const *arguments,
                      struct demand *demand) {
    demand_input_tensors(job, demand);
    demand_input_copies(job, demand);
    demand_output_tensors(job, demand);
    // An argument that is returned is changed in a copy, even if it is a whole tensor.
    for (size_t i = 0; i < job->operands.input_count; i++)
        if (job->operands.inputs[i].resident && arguments[i]->kind == ARGUMENT(RETURN))
            demand_hidden(demand, job->operands.inputs[i].size);
}

static bool is_overwritten(const struct job *job, const struct operand *input) {
    for (size_t i = 0; i < job->operands.output_count; i++)
        if (operands_overlap(input, &job->operands.outputs[i])) return true;
    return false;
}

static bool is_small(const struct operand *input) {
    return !input->claim && !input->shared && input->size && input->size <= INLINE_DATA_LIMIT;
}

// A small argument needs no transfer where kernels work in the slab. `output` is NULL if the
// argument is only read.
static struct place place_in_slab(struct job *job, const struct operand *input,
                                  const struct operand *output) {
    if (!is_small(input) || !job_device(job)->works_in_host_memory) return (struct place){0};
    char *room = output ? output->host : workspace_allocate_host(&job->workspace, input->size);
    if (!slab_holds(&job->workspace.slab, room)) return (struct place){0};
    if (input->host) memcpy(room, input->host, input->size);
    return workspace_wrap(&job->workspace, room, input->size);
}

// 0 for an argument that is not packed.
static size_t packed_size(const struct job *job, const Cld__Argument *argument,
                          const struct operand *input) {
    const struct device_info *info = job_device(job);
    // A simulator finds a stray access only if the access leaves the whole buffer.
    bool packs = !info->works_in_host_memory && !info->is_simulator;
    return packs && argument_is_memory(argument) && is_small(input)
               ? ROUND_UP(input->size, info->sub_buffer_alignment)
               : 0;
}

// On other devices the small arguments go up in one write, since a write takes about as long as a
// launch.
static void pack_small_arguments(struct job *job, Cld__Argument *const *arguments,
                                 struct bound_arguments *bound) {
    const struct operand *inputs = job->operands.inputs;
    size_t size = 0;
    for (size_t i = 0; i < job->operands.input_count; i++)
        size += packed_size(job, arguments[i], &inputs[i]);
    if (!size) return;
    char *bytes = workspace_allocate_host(&job->workspace, size);
    bound->packed = workspace_allocate(&job->workspace, size).memory;
    commands_upload(&job->commands, (struct place){bound->packed}, bytes, size, NULL);
    for (size_t i = 0, at = 0; i < job->operands.input_count; i++) {
        size_t room = packed_size(job, arguments[i], &inputs[i]);
        if (!room) continue;
        if (inputs[i].host) memcpy(bytes + at, inputs[i].host, inputs[i].size);
        bound->places[i] = (struct place){bound->packed, at};
        at += room;
    }
}

// `output` is NULL if the argument is only read.
static struct place place_argument(struct job *job, const Cld__Argument *argument,
                                   const struct operand *input, const struct operand *output,
                                   unsigned rules) {
    struct place place = place_in_slab(job, input, output);
    if (place.memory) return place;
    place = operand_home(job, input);
    if (place.memory && argument->kind != ARGUMENT(RETURN) &&
        !(rules & ARGUMENTS_START_AT_ZERO && place.offset) &&
        !(rules & ARGUMENTS_STAY_APART && !output && is_overwritten(job, input))) {
        if (output) operand_will_change(job, output);
        return place;
    }
    place = operand_fetch(job, input);
    if (output) operand_store(job, output, place);
    return place;
}

struct bound_arguments arguments_bind(struct job *job, Cld__Argument *const *arguments,
                                      unsigned rules) {
    struct job_operands *operands = &job->operands;
    struct bound_arguments bound = {ARENA_NEW(&job->arena, struct place, operands->input_count)};
    const struct operand *next_output = operands->outputs;
    outputs_place_on_host(job);
    pack_small_arguments(job, arguments, &bound);
    for (size_t i = 0; i < operands->input_count && !job->error.status; i++) {
        if (!argument_is_memory(arguments[i])) continue;
        const struct operand *output = argument_changes(arguments[i]) ? next_output++ : NULL;
        if (!bound.places[i].memory)
            bound.places[i] =
                place_argument(job, arguments[i], &operands->inputs[i], output, rules);
        else if (output) operand_store(job, output, bound.places[i]);
    }
    return bound;
}
