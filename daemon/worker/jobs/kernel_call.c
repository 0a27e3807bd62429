#include "daemon/worker/jobs/kernel_call.h"

#include <string.h>

#include "cld_kernel.h"
#include "daemon/worker/jobs/signature.h"
#include "proto/types.h"

bool kernel_call_takes_image(const struct kernel_call *call, size_t index) {
    return (int)call->signature->parameters[index]->kind == CLD_PARAMETER_IMAGE;
}

// A vector of three takes the room of four.
static void set_value(const struct kernel_call *call, unsigned index) {
    const struct operand *value = &call->operands[index];
    size_t size =
        call->signature->parameters[index]->width == 3 ? 4 * type_size(value->type) : value->size;
    void *bytes = memcpy(arena_allocate(call->job->commands.workspace->arena, size, 1), value->host,
                         value->size);
    kernel_set_value(call->kernel, index, bytes, size, &call->job->error);
}

// Returns the image or the sampler that the argument needed, or NULL.
static struct resource *set_argument(const struct kernel_call *call, struct queue *queue,
                                     unsigned index) {
    const Cld__Argument *argument = call->wire->arguments[index];
    const struct operand *operand = &call->operands[index];
    const struct shape *shape = &operand->shape;
    struct place place = call->arguments.places[index];
    struct device *device = call->job->jobs->worker->device;
    struct error *error = &call->job->error;
    switch ((int)call->signature->parameters[index]->kind) {
    case CLD_PARAMETER_BUFFER:
        if (place.memory == call->arguments.packed)
            kernel_set_sub_buffer(call->kernel, index, place, operand->size, error);
        else kernel_set_memory(call->kernel, index, place.memory, error);
        return NULL;
    case CLD_PARAMETER_LOCAL:
        kernel_set_value(call->kernel, index, NULL, argument->bytes, error);
        return NULL;
    case CLD_PARAMETER_SAMPLER:
        return kernel_set_sampler(call->kernel, index, device, argument->flags, error);
    case CLD_PARAMETER_IMAGE:
        return kernel_set_image(
            call->kernel, index, device, queue,
            &(struct image_source){place, operand->type, shape->dims[1], shape->dims[0],
                                   shape->rank == 3 ? shape->dims[2] : 1, argument->flags},
            error);
    default: set_value(call, index); return NULL;
    }
}

// A client's kernel is the one command that is never cut into parts.
static void enqueue(struct operation *operation, struct queue *queue, size_t piece) {
    (void)piece;
    const struct kernel_call *call = CONTAINER(operation, struct kernel_call, operation);
    struct workspace *workspace = call->job->commands.workspace;
    size_t first = workspace->resources.count, count = call->wire->n_arguments;
    for (size_t i = 0; i < call->grid.rank; i++)
        if (!call->grid.global[i]) return;
    for (unsigned i = 0; i < count; i++)
        LIST_ADD(workspace->arena, workspace->resources, set_argument(call, queue, i));
    queue_launch_grid(queue, call->kernel, &call->grid, workspace->error);
    for (size_t i = 0; i < count; i++)
        if (kernel_call_takes_image(call, i) && argument_changes(call->wire->arguments[i]))
            queue_store_image(queue, workspace->resources.items[first + i], workspace->error);
}

bool kernel_call_init(struct kernel_call *call, struct job *job, const Cld__Call *wire,
                      size_t source) {
    const struct program *program = job->lease->program;
    if (source >= program->module_count)
        return error_set(&job->error, CLD_INVALID, "the program has no OpenCL C");
    const struct module *module = program->modules[source];
    int index = signature_find(module->build, wire, &job->error);
    if (index < 0) return false;
    *call = (struct kernel_call){
        {enqueue, 1}, job, wire, module->build->kernels[index], module->kernels[index]};
    job->commands.operation = &call->operation;
    return true;
}

bool kernel_call_check(struct kernel_call *call) {
    return signature_check(call->signature, call->wire, call->operands,
                           job_device(call->job)->local_memory, &call->grid, &call->job->error);
}

// A kernel takes no offset into a buffer. Only the job's inputs can lie at an offset, and a kernel
// in a graph only reads those, so a copy serves.
static struct place at_start_of_buffer(struct job *job, struct place place, size_t size) {
    if (place.memory && !place.offset) return place;
    struct device_copy copy = {workspace_allocate(job->commands.workspace, size), place, size};
    commands_copy_before(&job->commands, copy);
    return copy.to;
}

void kernel_call_bind_in_graph(struct job *job, const Cld__Call *wire, const struct place *values) {
    struct arena *arena = job->commands.workspace->arena;
    struct kernel_call *call = ARENA_NEW(arena, struct kernel_call, 1);
    if (!kernel_call_init(call, job, wire, wire->program)) return;
    call->operands = ARENA_NEW(arena, struct operand, wire->n_arguments);
    call->arguments.places = ARENA_NEW(arena, struct place, wire->n_arguments);
    for (size_t i = 0; i < wire->n_arguments; i++) {
        const Cld__Operand *given = wire->arguments[i]->operand;
        struct operand *operand = &call->operands[i];
        if (!given) continue;
        operand->type = given->type;
        if (!read_shape(given->type, given->n_dims, given->dims, &operand->shape, &operand->size,
                        "a kernel's argument", &job->error))
            return;
        if (argument_is_memory(wire->arguments[i]))
            call->arguments.places[i] =
                at_start_of_buffer(job, values[given->tensor], operand->size);
        else operand->host = (char *)given->data.data;
    }
    kernel_call_check(call);
}
