#include "daemon/worker/operands.h"

#include <string.h>

#define invalid(job, ...) error_set(&(job)->error, CLD_INVALID, __VA_ARGS__)

static struct share *hold_share(struct job *job, const Cld__Region *region) {
    struct share *share = client_handle(job->client, region->shared)->share;
    if (!share) invalid(job, "handle %u is no shared memory", region->shared);
    else if (share->error.status)
        error_set(&job->error, share->error.status, "%s", share->error.message);
    if (!share || job->error.status) return NULL;
    share->references++;
    share_use(share, job->client->id);
    LIST_ADD(&job->arena, job->shares, share);
    return share;
}

static struct claim *hold_resident(struct job *job, uint32_t number) {
    const struct handle *handle = client_handle(job->client, number);
    struct resident *resident = handle->resident;
    if (!resident) invalid(job, "handle %u is no tensor", number);
    else if (resident->error.status)
        error_set(&job->error, resident->error.status, "%s", resident->error.message);
    if (!resident || job->error.status) return NULL;
    // A job makes all its claims at once, so one that it has is the last in the line.
    struct claim *claim = TAILQ_LAST(&resident->claims, claim_line);
    if (claim && claim->job == job) return claim;
    claim = ARENA_NEW(&job->arena, struct claim, 1);
    *claim = (struct claim){job, resident, receipt_ref(handle->receipt)};
    resident->references++;
    TAILQ_INSERT_TAIL(&resident->claims, claim, link);
    LIST_ADD(&job->arena, job->claims, claim);
    if (resident->share) share_use(resident->share, job->client->id);
    job->maps |= resident->share != NULL;
    return claim;
}

static void hold_tensor(struct job *job, struct operand *operand, bool writes) {
    if (!(operand->claim = hold_resident(job, operand->wire->tensor))) return;
    operand->claim->writes |= writes;
    struct resident *resident = operand->claim->resident;
    if (operand->wire->view) operand->view = ARENA_NEW(&job->arena, struct view, 1);
    else if (resident->share) operand->share = resident->share;
    else operand->resident = resident;
}

static void hold_all(struct job *job, Cld__Operand *const *wires, size_t count, bool writes) {
    bool uses_data = job->submit->work_case != CLD__SUBMIT__WORK_PREPARE;
    for (size_t i = 0; i < count && !job->error.status; i++) {
        struct operand *operand = &job->given[job->given_count++];
        const Cld__Operand *wire = operand->wire = wires[i];
        if (wire && wire->place_case == CLD__OPERAND__PLACE_TENSOR)
            hold_tensor(job, operand, writes);
        if (wire && wire->place_case == CLD__OPERAND__PLACE_REGION && uses_data)
            operand->share = hold_share(job, wire->region);
    }
}

static void make_room(struct job *job, size_t operand_count) {
    if (operand_count > (size_t)2 * MAX_PORTS) invalid(job, "the job has too many operands");
    else job->given = ARENA_NEW(&job->arena, struct operand, operand_count);
}

static void hold_program(struct job *job, uint32_t number) {
    job->lease = client_handle(job->client, number)->lease;
    if (job->lease) lease_ref(job->lease);
    else invalid(job, "handle %u is no program", number);
}

static void hold_arguments(struct job *job, Cld__Argument *const *arguments, size_t count) {
    make_room(job, count);
    for (size_t i = 0; i < count; i++)
        hold_all(job, &arguments[i]->operand, 1,
                 arguments[i]->kind == CLD__ARGUMENT__KIND__KIND_WRITE);
}

void operands_hold(struct job *job) {
    const Cld__Submit *submit = job->submit;
    switch (submit->work_case) {
    case CLD__SUBMIT__WORK_RUN:
        hold_program(job, submit->run->program);
        make_room(job, submit->run->n_inputs + submit->run->n_outputs);
        hold_all(job, submit->run->inputs, submit->run->n_inputs, false);
        hold_all(job, submit->run->outputs, submit->run->n_outputs, true);
        break;
    case CLD__SUBMIT__WORK_PREPARE:
        hold_program(job, submit->prepare->program);
        make_room(job, submit->prepare->n_inputs);
        hold_all(job, submit->prepare->inputs, submit->prepare->n_inputs, false);
        return;
    case CLD__SUBMIT__WORK_COPY:
        make_room(job, 2);
        hold_all(job, &submit->copy->source, 1, false);
        hold_all(job, &submit->copy->target, 1, true);
        break;
    case CLD__SUBMIT__WORK_CALL:
        hold_program(job, submit->call->program);
        hold_arguments(job, submit->call->arguments, submit->call->n_arguments);
        break;
    case CLD__SUBMIT__WORK_BLAS:
        hold_arguments(job, submit->blas->arguments, submit->blas->n_arguments);
        break;
    case CLD__SUBMIT__WORK_GATE: return;
    default: invalid(job, "the job has no work");
    }
    if (submit->spill) job->spill = hold_share(job, submit->spill);
}

void operands_supply(struct job *job, const Cld__Operand *source, int fd) {
    job->given->wire = source;
    if (source->place_case != CLD__OPERAND__PLACE_REGION) return;
    struct share *share = share_new(job->client, fd, source->region->offset + source->region->size);
    LIST_ADD(&job->arena, job->shares, share);
    job->given->share = share;
    if (!job->error.status) job->error = share->error;
}

void operands_release(struct job *job) {
    operands_give_up_turns(job);
    for (size_t i = 0; i < job->claims.count; i++) {
        receipt_unref(job->claims.items[i]->snapshot_receipt);
        block_unref(job->claims.items[i]->snapshot);
        receipt_unref(job->claims.items[i]->receipt);
        resident_unref(job->claims.items[i]->resident);
    }
    for (size_t i = 0; i < job->shares.count; i++) share_unref(job->shares.items[i]);
}

static bool inspect_tensor(struct job *job, struct operand *operand, const char *what) {
    const struct resident *resident = operand->claim->resident;
    const Cld__Operand *wire = operand->wire;
    operand->type = resident->type;
    operand->shape = resident->shape;
    operand->size = resident->size;
    if (operand->share) operand->host = operand->share->bytes;
    return !operand->view ||
           (read_shape(resident->type, wire->n_dims, wire->dims, &operand->shape, &operand->size,
                       what, &job->error) &&
            view_init(operand->view, wire->view, &operand->shape, type_size(resident->type),
                      resident->size, what, &job->error));
}

bool operand_inspect(struct job *job, struct operand *operand, const char *what, bool is_input) {
    const Cld__Operand *wire = operand->wire;
    if (operand->claim) operand->claim->is_read |= is_input;
    if (operand->claim) return inspect_tensor(job, operand, what);
    if (wire->view) return invalid(job, "%s is a view, but not of a tensor", what);
    operand->type = wire->type;
    if (!read_shape(wire->type, wire->n_dims, wire->dims, &operand->shape, &operand->size, what,
                    &job->error))
        return false;
    if (job->submit->work_case == CLD__SUBMIT__WORK_PREPARE) return true;
    if (operand->share) {
        operand->host = operand->share->bytes + wire->region->offset;
        if (wire->region->offset % type_size(operand->type))
            return invalid(job, "%s does not start at a multiple of its element size", what);
        return wire->region->size >= operand->size ||
               invalid(job, "%s needs %zu bytes, and its region has %zu", what, operand->size,
                       (size_t)wire->region->size);
    }
    if (!is_input) return invalid(job, "%s is neither a tensor nor shared memory", what);
    size_t size = wire->place_case == CLD__OPERAND__PLACE_DATA ? wire->data.len : 0;
    operand->host = size ? (char *)wire->data.data : NULL;
    return size == operand->size ||
           invalid(job, "%s needs %zu bytes, and has %zu", what, operand->size, size);
}

static const char *port_names(struct job *job, Cld__Port *const *ports, size_t count) {
    const char *names = count ? "" : "none";
    for (size_t i = 0; i < count && strlen(names) < sizeof job->error.message; i++)
        names = arena_format(&job->arena, "%s%s\"%s\"", names, i ? ", " : "", ports[i]->name);
    return names;
}

static struct operand *assign(struct job *job, const struct operand *given, size_t given_count,
                              Cld__Port *const *ports, size_t port_count, const char *kind) {
    struct operand *operands = ARENA_NEW(&job->arena, struct operand, port_count);
    // Clients mostly keep the order of the ports, so each search starts where the last one ended.
    for (size_t g = 0, at = 0; g < given_count && !job->error.status; g++) {
        const char *name = given[g].wire->name;
        size_t tried = 0;
        for (; tried < port_count && strcmp(ports[at]->name, name) != 0; tried++)
            at = (at + 1) % port_count;
        if (tried == port_count)
            invalid(job, "the program has no %s \"%s\"; it has %s", kind, name,
                    port_names(job, ports, port_count));
        else if (operands[at].wire) invalid(job, "%s \"%s\" is given twice", kind, name);
        else operands[at] = given[g];
    }
    for (size_t i = 0; i < port_count; i++) operands[i].name = ports[i]->name;
    return operands;
}

static const char *declared_shape(struct job *job, const Cld__Port *port) {
    const char *text = "";
    for (size_t i = 0; i < port->n_dims; i++) {
        const char *name = port->n_dim_names && *port->dim_names[i] ? port->dim_names[i] : "?";
        if (port->dims[i] != CLD_ANY) name = arena_format(&job->arena, "%ld", (long)port->dims[i]);
        text = arena_format(&job->arena, "%s%s%s", text, i ? "," : "", name);
    }
    return port->unranked ? "" : arena_format(&job->arena, "[%s]", text);
}

static bool fits_port(const struct operand *input, const Cld__Port *port) {
    if (input->type != (cld_type)port->type) return false;
    // ONNX Runtime checks no shape against an empty one, and models that feed [1] rely on it.
    if (port->unranked || port->n_dims == 0) return true;
    if ((size_t)input->shape.rank != port->n_dims) return false;
    for (size_t i = 0; i < port->n_dims; i++)
        if (port->dims[i] != CLD_ANY && port->dims[i] != input->shape.dims[i]) return false;
    return true;
}

static const char *title(struct job *job, const char *kind, const struct operand *operand) {
    return job->program ? arena_format(&job->arena, "%s \"%s\"", kind, operand->name)
                        : "the target";
}

static void match_input(struct job *job, struct operand *input, const Cld__Port *port) {
    if (!input->wire && !port->default_value) invalid(job, "input \"%s\" is missing", port->name);
    if (input->wire && operand_inspect(job, input, title(job, "input", input), true) &&
        !fits_port(input, port))
        invalid(job, "input \"%s\" is %s%s, and the program takes %s%s", port->name,
                type_name(input->type), shape_text(&job->arena, &input->shape),
                type_name(port->type), declared_shape(job, port));
    stage_key_add_input(&job->key, input->wire ? &input->shape : NULL);
}

static void match_output(struct job *job, struct operand *output) {
    if (output->wire && output->wire->place_case == CLD__OPERAND__PLACE__NOT_SET)
        output->wire = NULL;
    if (output->wire) operand_inspect(job, output, title(job, "output", output), false);
    for (const struct operand *other = job->outputs; output->claim && other < output; other++)
        if (other->claim == output->claim && !(other->view && output->view))
            invalid(job, "outputs \"%s\" and \"%s\" go to one tensor", other->name, output->name);
}

void operands_match(struct job *job) {
    if (!program_has_graph(job->program)) {
        invalid(job, "the program has kernels to call, and no graph to run");
        return;
    }
    const Cld__Block *ports = program_block(job->program);
    bool runs = job->submit->work_case == CLD__SUBMIT__WORK_RUN;
    size_t given = runs ? job->submit->run->n_inputs : job->given_count;
    job->input_count = ports->n_inputs;
    job->inputs = assign(job, job->given, given, ports->inputs, ports->n_inputs, "input");
    for (size_t i = 0; i < job->input_count && !job->error.status; i++)
        match_input(job, &job->inputs[i], ports->inputs[i]);
    if (!runs) return;
    job->output_count = ports->n_outputs;
    job->outputs = assign(job, job->given + given, job->given_count - given, ports->outputs,
                          ports->n_outputs, "output");
    for (size_t i = 0; i < job->output_count && !job->error.status; i++)
        match_output(job, &job->outputs[i]);
}

bool output_accept(struct job *job, struct operand *output, cld_type type,
                   const struct shape *shape, size_t size) {
    bool adapts = output->resident && output->resident->resizable;
    if (output->wire && (output->type != type || !(adapts || shape_equal(&output->shape, shape))))
        return invalid(job, "%s is %s%s, and cannot take %s%s", title(job, "the place for", output),
                       type_name(output->type), shape_text(&job->arena, &output->shape),
                       type_name(type), shape_text(&job->arena, shape));
    output->type = type;
    output->shape = *shape;
    output->size = size;
    return true;
}

bool operands_overlap(const struct operand *a, const struct operand *b) {
    const struct share *shares[] = {a->view ? a->claim->resident->share : a->share,
                                    b->view ? b->claim->resident->share : b->share};
    if (a->claim && a->claim == b->claim) return true;
    return shares[0] && shares[0] == shares[1] &&
           (a->view || b->view || (a->host < b->host + b->size && b->host < a->host + a->size));
}

bool overwrites_input(const struct job *job, const struct operand *output) {
    if (output->resident) return output->claim->is_read;
    for (size_t i = 0; i < job->input_count; i++)
        if (operands_overlap(&job->inputs[i], output)) return true;
    return false;
}

void outputs_describe(struct job *job, Cld__Completion *completion) {
    completion->outputs = ARENA_NEW(&job->arena, Cld__Operand *, job->output_count);
    completion->n_outputs = job->output_count;
    for (size_t i = 0; i < job->output_count; i++) {
        struct operand *output = &job->outputs[i];
        Cld__Operand *wire = completion->outputs[i] = ARENA_NEW(&job->arena, Cld__Operand, 1);
        cld__operand__init(wire);
        wire->name = (char *)output->name;
        wire->type = (Cld__Type)output->type;
        wire->dims = output->shape.dims;
        wire->n_dims = output->shape.rank;
        if (output->claim) {
            wire->place_case = CLD__OPERAND__PLACE_TENSOR;
            wire->tensor = output->wire->tensor;
        } else if (output->wire || output->region.size) {
            wire->place_case = CLD__OPERAND__PLACE_REGION;
            wire->region = output->wire ? output->wire->region : &output->region;
        } else {
            wire->place_case = CLD__OPERAND__PLACE_DATA;
            wire->data = (ProtobufCBinaryData){output->size, (uint8_t *)output->host};
        }
    }
}
