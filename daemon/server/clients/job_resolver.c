#include "daemon/server/clients/job_resolver.h"

#include <inttypes.h>

#include "daemon/server/clients/placement.h"

// A job with more pairs of an input and an output is not searched for overlaps, nor repeated.
enum { MAX_COMPARED_OPERANDS = 1 << 20 };

struct resolver {
    struct connection *connection;
    struct job_object *job;
    uint32_t device, source_device;
    bool uses_tensors;
    struct error *error;
};

// Finds an object that the job uses. If that object has failed, the job fails for the same reason.
static struct object *use(struct resolver *resolver, enum object_kind kind, uint32_t handle) {
    struct object *object =
        handles_find(&resolver->connection->handles, kind, handle, resolver->error);
    // When a job is tried again, its handles may have passed to other objects.
    if (object && object->serial > resolver->job->head.serial) {
        error_set(resolver->error, CLD_INVALID, "handle %" PRIu32 " was released", handle);
        return NULL;
    }
    if (object) job_object_hold_charge(resolver->job, object);
    resolver->uses_tensors |= kind == OBJECT_TENSOR;
    return object && object_check(object, resolver->error) ? object : NULL;
}

static bool is_tensor(const Cld__Operand *operand) {
    return operand && operand->place_case == CLD__OPERAND__PLACE_TENSOR;
}

// Narrows the choices to the device of the first tensor operand that is on one of them, if any is.
static uint64_t near_tensors(struct resolver *resolver, uint64_t choices,
                             Cld__Operand *const *operands, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const struct object *tensor =
            is_tensor(operands[i]) ? handles_at(&resolver->connection->handles, operands[i]->tensor)
                                   : NULL;
        if (tensor && choices & DEVICE_BIT(tensor->device)) return DEVICE_BIT(tensor->device);
    }
    return choices;
}

static bool use_program(struct resolver *resolver, const Cld__Run *run) {
    struct program_object *program = as_program(use(resolver, OBJECT_PROGRAM, run->program));
    if (!program) return false;
    if (!resolver->job->program) resolver->job->program = stored_program_ref(program->stored);
    uint64_t choices =
        near_tensors(resolver, placement_choices(program), run->inputs, run->n_inputs);
    choices = near_tensors(resolver, choices, run->outputs, run->n_outputs);
    resolver->device = resolver->source_device =
        placement_least_loaded(&resolver->connection->identity, choices);
    return placement_send_program(resolver->connection, program, resolver->device, resolver->error);
}

static bool use_tensor(struct resolver *resolver, uint32_t handle, bool writes) {
    const struct tensor_object *tensor = as_tensor(use(resolver, OBJECT_TENSOR, handle));
    if (!tensor) return false;
    if (writes && tensor->read_only)
        return error_set(resolver->error, CLD_DENIED, "the tensor was published for reading only");
    return tensor->head.device == (writes ? resolver->device : resolver->source_device) ||
           error_set(resolver->error, CLD_INVALID,
                     "a tensor is on device %" PRIu32 ", but the job runs on device %" PRIu32,
                     tensor->head.device, resolver->device);
}

static bool use_region(struct resolver *resolver, const Cld__Region *region) {
    struct shared_object *shared = as_shared(use(resolver, OBJECT_SHARED, region->shared));
    if (!shared) return false;
    if (shared->buffer) job_object_hold_buffer(resolver->job, shared->buffer);
    uint64_t size = shared->size;
    if (region->offset > size || region->size > size - region->offset)
        return error_set(resolver->error, CLD_INVALID,
                         "%" PRIu64 " bytes at offset %" PRIu64
                         " lie outside shared memory of %" PRIu64 " bytes",
                         region->size, region->offset, size);
    return placement_send_shared(resolver->connection, shared, resolver->device, resolver->error);
}

static bool use_output(struct resolver *resolver, const Cld__Operand *operand) {
    if (is_tensor(operand)) return use_tensor(resolver, operand->tensor, true);
    if (operand->place_case == CLD__OPERAND__PLACE_REGION)
        return use_region(resolver, operand->region);
    return error_set(resolver->error, CLD_INVALID,
                     "output \"%s\" must go to a tensor or to shared memory", operand->name);
}

static bool use_input(struct resolver *resolver, const Cld__Operand *operand) {
    if (operand->place_case == CLD__OPERAND__PLACE__NOT_SET)
        return error_set(resolver->error, CLD_INVALID, "input \"%s\" has no data", operand->name);
    if (is_tensor(operand)) return use_tensor(resolver, operand->tensor, false);
    return operand->place_case == CLD__OPERAND__PLACE_DATA || use_output(resolver, operand);
}

static bool resolve_run(struct resolver *resolver, const Cld__Run *run) {
    bool good = use_program(resolver, run);
    for (size_t i = 0; good && i < run->n_inputs; i++) good = use_input(resolver, run->inputs[i]);
    for (size_t i = 0; good && i < run->n_outputs; i++)
        good = use_output(resolver, run->outputs[i]);
    return good;
}

static bool resolve_prepare(struct resolver *resolver, const Cld__Prepare *prepare) {
    bool good = use_program(resolver, &(Cld__Run){.program = prepare->program,
                                                  .n_inputs = prepare->n_inputs,
                                                  .inputs = prepare->inputs});
    for (size_t i = 0; good && i < prepare->n_inputs; i++)
        if (is_tensor(prepare->inputs[i]))
            good = use_tensor(resolver, prepare->inputs[i]->tensor, false);
    return good;
}

static bool resolve_copy(struct resolver *resolver, const Cld__Copy *copy) {
    const Cld__Operand *side = is_tensor(copy->target) ? copy->target : copy->source;
    if (!copy->source || !is_tensor(side))
        return error_set(resolver->error, CLD_INVALID,
                         "a copy needs a source, and a tensor on at least one side");
    const struct object *tensor = use(resolver, OBJECT_TENSOR, side->tensor);
    const struct object *source = tensor && is_tensor(copy->source)
                                      ? use(resolver, OBJECT_TENSOR, copy->source->tensor)
                                      : tensor;
    if (!source) return false;
    resolver->device = tensor->device;
    resolver->source_device = source->device;
    return use_input(resolver, copy->source) &&
           (!copy->target || use_output(resolver, copy->target));
}

static Cld__Operand *first_tensor(Cld__Argument *const *arguments, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (is_tensor(arguments[i]->operand)) return arguments[i]->operand;
    return NULL;
}

static bool use_arguments(struct resolver *resolver, Cld__Argument *const *arguments,
                          size_t count) {
    resolver->source_device = resolver->device;
    bool good = true;
    for (size_t i = 0; good && i < count; i++) {
        const Cld__Operand *operand = arguments[i]->operand;
        if (!operand || operand->place_case == CLD__OPERAND__PLACE__NOT_SET) continue;
        good = arguments[i]->kind == CLD__ARGUMENT__KIND__KIND_WRITE ? use_output(resolver, operand)
                                                                     : use_input(resolver, operand);
    }
    return good;
}

static bool resolve_call(struct resolver *resolver, const Cld__Call *call) {
    Cld__Operand *tensor = first_tensor(call->arguments, call->n_arguments);
    Cld__Run run = {.program = call->program, .n_inputs = tensor != NULL, .inputs = &tensor};
    return use_program(resolver, &run) &&
           use_arguments(resolver, call->arguments, call->n_arguments);
}

static bool use_device(struct resolver *resolver, uint32_t device) {
    resolver->device = resolver->source_device = device;
    return worker_pool_check_device(resolver->connection->clients->workers, device,
                                    resolver->error);
}

static bool resolve_blas(struct resolver *resolver, const Cld__Blas *blas) {
    const Cld__Operand *first = first_tensor(blas->arguments, blas->n_arguments);
    const struct object *tensor =
        first ? handles_at(&resolver->connection->handles, first->tensor) : NULL;
    return use_device(resolver, tensor ? tensor->device : blas->device) &&
           use_arguments(resolver, blas->arguments, blas->n_arguments);
}

static bool resolve_work(struct resolver *resolver, const Cld__Submit *submit) {
    switch (submit->work_case) {
    case CLD__SUBMIT__WORK_RUN: return resolve_run(resolver, submit->run);
    case CLD__SUBMIT__WORK_PREPARE: return resolve_prepare(resolver, submit->prepare);
    case CLD__SUBMIT__WORK_COPY: return resolve_copy(resolver, submit->copy);
    case CLD__SUBMIT__WORK_CALL: return resolve_call(resolver, submit->call);
    case CLD__SUBMIT__WORK_BLAS: return resolve_blas(resolver, submit->blas);
    case CLD__SUBMIT__WORK_GATE: return use_device(resolver, submit->gate->device);
    case CLD__SUBMIT__WORK_CHECK: return use_device(resolver, submit->check->device);
    default:
        return error_set(resolver->error, CLD_UNSUPPORTED,
                         "the job has no work of a kind that this daemon knows");
    }
}

bool job_resolve(struct connection *connection, struct job_object *job, const Cld__Submit *submit,
                 struct job_resolution *resolution, struct error *error) {
    struct resolver resolver = {connection, job, .error = error};
    if (!resolve_work(&resolver, submit)) return false;
    job->head.device = resolver.device;
    *resolution = (struct job_resolution){resolver.source_device, resolver.uses_tensors};
    return !submit->spill || use_region(&resolver, submit->spill);
}

// Repeating a job

static bool overlap(const Cld__Operand *operand, const Cld__Region *other) {
    const Cld__Region *region =
        operand->place_case == CLD__OPERAND__PLACE_REGION ? operand->region : NULL;
    return region && other && region->shared == other->shared &&
           region->offset < other->offset + other->size &&
           other->offset < region->offset + region->size;
}

bool job_is_repeatable(const Cld__Submit *submit, const struct job_resolution *resolution) {
    if (resolution->uses_tensors) return false;
    for (size_t i = 0; submit->work_case == CLD__SUBMIT__WORK_BLAS && i < submit->blas->n_arguments;
         i++) {
        const Cld__Argument *argument = submit->blas->arguments[i];
        if (argument->kind == CLD__ARGUMENT__KIND__KIND_WRITE ||
            (argument->operand && overlap(argument->operand, submit->spill)))
            return false;
    }
    if (submit->work_case != CLD__SUBMIT__WORK_RUN) return true;
    const Cld__Run *run = submit->run;
    if (run->n_inputs * run->n_outputs > MAX_COMPARED_OPERANDS) return false;
    for (size_t i = 0; i < run->n_inputs; i++) {
        if (overlap(run->inputs[i], submit->spill)) return false;
        for (size_t o = 0; o < run->n_outputs; o++)
            if (overlap(run->inputs[i], run->outputs[o]->region)) return false;
    }
    return true;
}
