#include "daemon/worker/call.h"

#include <string.h>

#include "cld_kernel.h"
#include "daemon/worker/arguments.h"
#include "daemon/worker/operands.h"
#include "daemon/worker/signature.h"
#include "proto/types.h"

struct kernel_call {
    const Cld__Call *wire;
    const Cld__Kernel *signature;
    struct kernel *kernel;
    struct grid grid;
    struct operand *operands; // These two are by argument.
    struct place *places;
};

static struct kernel_call *find_kernel(struct job *job, const Cld__Call *wire, size_t source) {
    const struct program *program = job->lease->program;
    if (source >= program->module_count) {
        error_set(&job->error, CLD_INVALID, "the program has no OpenCL C");
        return NULL;
    }
    const struct module *module = program->modules[source];
    int index = signature_find(module->build, wire, &job->error);
    if (index < 0) return NULL;
    struct kernel_call call = {wire, module->build->kernels[index], module->kernels[index]};
    return job->run.call = arena_duplicate(&job->arena, &call, sizeof call);
}

static bool check(struct job *job, struct kernel_call *call) {
    return signature_check(call->signature, call->wire, call->operands,
                           device_info(job->worker->device)->local_memory, &call->grid,
                           &job->error);
}

static bool takes_image(const struct kernel_call *call, size_t index) {
    return (int)call->signature->parameters[index]->kind == CLD_PARAMETER_IMAGE;
}

void call_match(struct job *job) {
    struct kernel_call *call = find_kernel(job, job->submit->call, 0);
    if (!call) return;
    call->operands = job->given;
    for (size_t i = 0; i < job->given_count; i++)
        job->given[i].name = call->signature->parameters[i]->name;
    if (!arguments_match(job, call->wire->arguments) || !check(job, call)) return;
    for (size_t i = 0; i < job->given_count; i++)
        job->hidden_bytes += takes_image(call, i) ? job->given[i].size : 0;
}

void call_bind(struct job *job) {
    job->run.call->places =
        arguments_bind(job, job->run.call->wire->arguments, ARGUMENTS_START_AT_ZERO);
}

// Only the job's inputs can lie at an offset, and the kernel only reads those.
static struct place place_value(struct job *job, size_t value, size_t size) {
    struct place place = job->values.items[value];
    if (place.memory && !place.offset) return place;
    struct move move = {job_borrow(job, size), place, size};
    LIST_ADD(&job->arena, job->run.before, move);
    return move.to;
}

void call_bind_in_graph(struct job *job) {
    const Cld__Call *wire = job->stage->call;
    struct kernel_call *call = find_kernel(job, wire, wire->program);
    if (!call) return;
    call->operands = ARENA_NEW(&job->arena, struct operand, wire->n_arguments);
    call->places = ARENA_NEW(&job->arena, struct place, wire->n_arguments);
    for (size_t i = 0; i < wire->n_arguments; i++) {
        const Cld__Operand *given = wire->arguments[i]->operand;
        struct operand *operand = &call->operands[i];
        if (!given) continue;
        operand->type = given->type;
        if (!read_shape(given->type, given->n_dims, given->dims, &operand->shape, &operand->size,
                        "a kernel's argument", &job->error))
            return;
        if (argument_is_memory(wire->arguments[i]))
            call->places[i] = place_value(job, given->tensor, operand->size);
        else operand->host = (char *)given->data.data;
    }
    check(job, call);
}

// A vector of three takes the room of four.
static void set_value(struct job *job, struct kernel *kernel, unsigned index,
                      const struct operand *value, uint32_t width) {
    size_t size = width == 3 ? 4 * type_size(value->type) : value->size;
    kernel_set_value(kernel, index,
                     memcpy(arena_allocate(&job->arena, size, 1), value->host, value->size), size,
                     &job->error);
}

// NULL unless it is an image or a sampler.
static struct resource *set_argument(struct job *job, struct queue *queue, unsigned index) {
    const struct kernel_call *call = job->run.call;
    const Cld__Argument *argument = call->wire->arguments[index];
    const struct operand *operand = &call->operands[index];
    const struct shape *shape = &operand->shape;
    struct device *device = job->worker->device;
    struct error *error = &job->error;
    switch ((int)call->signature->parameters[index]->kind) {
    case CLD_PARAMETER_BUFFER:
        if (call->places[index].memory == job->run.parcel)
            kernel_set_sub_buffer(call->kernel, index, call->places[index], operand->size, error);
        else kernel_set_memory(call->kernel, index, call->places[index].memory, error);
        return NULL;
    case CLD_PARAMETER_LOCAL:
        kernel_set_value(call->kernel, index, NULL, argument->bytes, error);
        return NULL;
    case CLD_PARAMETER_SAMPLER:
        return kernel_set_sampler(call->kernel, index, device, argument->flags, error);
    case CLD_PARAMETER_IMAGE:
        return kernel_set_image(call->kernel, index, device, queue,
                                &(struct image_source){call->places[index], operand->type,
                                                       shape->dims[1], shape->dims[0],
                                                       shape->rank == 3 ? shape->dims[2] : 1,
                                                       argument->flags},
                                error);
    default:
        set_value(job, call->kernel, index, operand, call->signature->parameters[index]->width);
        return NULL;
    }
}

void call_launch(struct job *job, struct queue *queue) {
    const struct kernel_call *call = job->run.call;
    size_t first = job->resources.count, count = call->wire->n_arguments;
    for (size_t i = 0; i < call->grid.rank; i++)
        if (!call->grid.global[i]) return;
    for (unsigned i = 0; i < count; i++)
        LIST_ADD(&job->arena, job->resources, set_argument(job, queue, i));
    queue_launch_grid(queue, call->kernel, &call->grid, &job->error);
    for (size_t i = 0; i < count; i++)
        if (takes_image(call, i) && argument_changes(call->wire->arguments[i]))
            queue_store_image(queue, job->resources.items[first + i], &job->error);
}

bool call_prints(const struct job *job) {
    return (job->run.call || (job->stage && job->stage->call)) && job->lease->program->prints;
}
