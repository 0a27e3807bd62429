#include "daemon/worker/jobs/ports.h"

#include <string.h>

#define invalid(job, ...) error_set(&(job)->error, CLD_INVALID, __VA_ARGS__)

static const char *port_names(struct job *job, Cld__Port *const *ports, size_t count) {
    const char *names = count ? "" : "none";
    for (size_t i = 0; i < count && strlen(names) < sizeof job->error.message; i++)
        names = arena_format(&job->arena, "%s%s\"%s\"", names, i ? ", " : "", ports[i]->name);
    return names;
}

// Returns an operand for each port. Messages call a port a `kind`.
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

static void match_input(struct job *job, struct operand *input, const Cld__Port *port,
                        enum operand_use use) {
    if (!input->wire && !port->default_value) invalid(job, "input \"%s\" is missing", port->name);
    if (input->wire &&
        operand_inspect(input, use, arena_format(&job->arena, "input \"%s\"", port->name),
                        &job->error) &&
        !fits_port(input, port))
        invalid(job, "input \"%s\" is %s%s, and the program takes %s%s", port->name,
                type_name(input->type), shape_text(&job->arena, &input->shape),
                type_name(port->type), declared_shape(job, port));
    plan_key_add_input(&job->plan_key, input->wire ? &input->shape : NULL);
}

void ports_match_inputs(struct job *job, size_t count, enum operand_use use) {
    struct job_operands *operands = &job->operands;
    job->program = job->lease->program;
    if (!program_has_graph(job->program)) {
        invalid(job, "the program has kernels to call, and no graph to run");
        return;
    }
    const Cld__Block *block = program_block(job->program);
    operands->input_count = block->n_inputs;
    operands->inputs = assign(job, operands->given, count, block->inputs, block->n_inputs, "input");
    for (size_t i = 0; i < operands->input_count && !job->error.status; i++)
        match_input(job, &operands->inputs[i], block->inputs[i], use);
}

static void match_output(struct job *job, struct operand *output) {
    if (output->wire && output->wire->place_case == CLD__OPERAND__PLACE__NOT_SET)
        output->wire = NULL;
    if (output->wire)
        operand_inspect(output, OPERAND_OUTPUT,
                        arena_format(&job->arena, "output \"%s\"", output->name), &job->error);
    for (const struct operand *other = job->operands.outputs; output->claim && other < output;
         other++)
        if (other->claim == output->claim && !(other->view && output->view))
            invalid(job, "outputs \"%s\" and \"%s\" go to one tensor", other->name, output->name);
}

void ports_match_outputs(struct job *job, size_t first) {
    struct job_operands *operands = &job->operands;
    const Cld__Block *block = program_block(job->program);
    operands->output_count = block->n_outputs;
    operands->outputs = assign(job, operands->given + first, operands->given_count - first,
                               block->outputs, block->n_outputs, "output");
    for (size_t i = 0; i < operands->output_count && !job->error.status; i++)
        match_output(job, &operands->outputs[i]);
}
