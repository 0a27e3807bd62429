#include "daemon/server/operands.h"

#include <inttypes.h>

#include "daemon/server/placement.h"

struct resolver {
    struct connection *connection;
    uint32_t device;
    struct error *error;
};

// An object that failed passes its reason on to the job.
static struct object *use(struct resolver *resolver, enum object_kind kind, uint32_t handle) {
    struct object *object =
        objects_find(&resolver->connection->objects, kind, handle, resolver->error);
    if (!object || object->status == CLD_OK) return object;
    error_set(resolver->error, object->status, "%s", object->message);
    return NULL;
}

static bool use_program(struct resolver *resolver, uint32_t handle) {
    struct object *program = use(resolver, OBJECT_PROGRAM, handle);
    if (!program) return false;
    resolver->device = program->device;
    return placement_ensure(resolver->connection, program, program->device, resolver->error);
}

static bool use_tensor(struct resolver *resolver, uint32_t handle) {
    const struct object *tensor = use(resolver, OBJECT_TENSOR, handle);
    if (!tensor) return false;
    return tensor->device == resolver->device ||
           error_set(resolver->error, CLD_INVALID,
                     "a tensor is on device %" PRIu32 ", but the job runs on device %" PRIu32,
                     tensor->device, resolver->device);
}

static bool use_region(struct resolver *resolver, const Cld__Region *region) {
    struct object *shared = use(resolver, OBJECT_SHARED, region->shared);
    if (!shared) return false;
    uint64_t size = shared->shared.size;
    if (region->offset > size || region->size > size - region->offset)
        return error_set(resolver->error, CLD_INVALID,
                         "%" PRIu64 " bytes at offset %" PRIu64
                         " lie outside shared memory of %" PRIu64 " bytes",
                         region->size, region->offset, size);
    return placement_ensure(resolver->connection, shared, resolver->device, resolver->error);
}

static bool is_tensor(const Cld__Operand *operand) {
    return operand && operand->place_case == CLD__OPERAND__PLACE_TENSOR;
}

static bool use_output(struct resolver *resolver, const Cld__Operand *operand) {
    if (is_tensor(operand)) return use_tensor(resolver, operand->tensor);
    if (operand->place_case == CLD__OPERAND__PLACE_REGION)
        return use_region(resolver, operand->region);
    return error_set(resolver->error, CLD_INVALID,
                     "output \"%s\" must go to a tensor or to shared memory", operand->name);
}

static bool use_input(struct resolver *resolver, const Cld__Operand *operand) {
    if (operand->place_case == CLD__OPERAND__PLACE__NOT_SET)
        return error_set(resolver->error, CLD_INVALID, "input \"%s\" has no data", operand->name);
    return operand->place_case == CLD__OPERAND__PLACE_DATA || use_output(resolver, operand);
}

static bool resolve_run(struct resolver *resolver, const Cld__Run *run) {
    bool good = use_program(resolver, run->program);
    for (size_t i = 0; good && i < run->n_inputs; i++) good = use_input(resolver, run->inputs[i]);
    for (size_t i = 0; good && i < run->n_outputs; i++)
        good = use_output(resolver, run->outputs[i]);
    return good;
}

static bool resolve_prepare(struct resolver *resolver, const Cld__Prepare *prepare) {
    bool good = use_program(resolver, prepare->program);
    for (size_t i = 0; good && i < prepare->n_inputs; i++)
        if (is_tensor(prepare->inputs[i])) good = use_tensor(resolver, prepare->inputs[i]->tensor);
    return good;
}

static bool resolve_copy(struct resolver *resolver, const Cld__Copy *copy) {
    const Cld__Operand *side = is_tensor(copy->target) ? copy->target : copy->source;
    if (!copy->source || !is_tensor(side))
        return error_set(resolver->error, CLD_INVALID,
                         "a copy needs a source, and a tensor on at least one side");
    const struct object *tensor = use(resolver, OBJECT_TENSOR, side->tensor);
    if (!tensor) return false;
    resolver->device = tensor->device;
    return use_input(resolver, copy->source) &&
           (!copy->target || use_output(resolver, copy->target));
}

static bool resolve_work(struct resolver *resolver, const Cld__Submit *submit) {
    switch (submit->work_case) {
    case CLD__SUBMIT__WORK_RUN: return resolve_run(resolver, submit->run);
    case CLD__SUBMIT__WORK_PREPARE: return resolve_prepare(resolver, submit->prepare);
    case CLD__SUBMIT__WORK_COPY: return resolve_copy(resolver, submit->copy);
    default:
        return error_set(resolver->error, CLD_UNSUPPORTED,
                         "the job has no work of a kind that this daemon knows");
    }
}

bool operands_resolve(struct connection *connection, const Cld__Submit *submit, uint32_t *device,
                      struct error *error) {
    struct resolver resolver = {.connection = connection, .error = error};
    if (!resolve_work(&resolver, submit)) return false;
    *device = resolver.device;
    return !submit->spill || use_region(&resolver, submit->spill);
}
