// The Kernel operator: a client's own kernel, between other operators. docs/reference/protocol.md
// describes its inputs and attributes. The worker checks them against the kernel's signature.
#include "daemon/compiler/ir/custom_gradient.h"
#include "daemon/compiler/onnx/lower.h"
#include "daemon/compiler/onnx/operator.h"
#include "proto/types.h"
#include "proto/unknown.h"

#define ARGUMENT(kind) CLD__ARGUMENT__KIND__KIND_##kind

enum { MAX_ARGUMENTS = 1024 };

// A list attribute of at least `count` numbers. All are 0 if it was not given.
static int64_t *list_attribute(struct operator_call *call, const char *name, size_t count) {
    struct ints list = ints_attribute(call, name);
    if (list.items && list.count < count) refuse(call, "\"%s\" needs %zu numbers", name, count);
    return list.items ? (int64_t *)list.items : ARENA_NEW(&call->graph->arena, int64_t, count);
}

static Cld__Operand *describe_tensor(struct operator_call *call, tensor x) {
    Cld__Operand *operand = ARENA_NEW(&call->graph->arena, Cld__Operand, 1);
    cld__operand__init(operand);
    operand->type = (Cld__Type)x->type;
    operand->dims = arena_duplicate(&call->graph->arena, x->shape.dims, sizeof x->shape.dims);
    operand->n_dims = x->shape.rank;
    return operand;
}

static Cld__Operand *describe_value(struct operator_call *call, tensor x) {
    const union scalar *elements = host_elements(call, x);
    Cld__Operand *operand = describe_tensor(call, x);
    size_t size = type_size(x->type);
    uint8_t *bytes = ARENA_NEW(&call->graph->arena, uint8_t, count_of(x) * size);
    for (int64_t i = 0; i < count_of(x); i++) scalar_write(x->type, elements[i], bytes, i);
    operand->place_case = CLD__OPERAND__PLACE_DATA;
    operand->data = (ProtobufCBinaryData){count_of(x) * size, bytes};
    return operand;
}

static tensor zeros_for(struct operator_call *call, int64_t type, tensor dims) {
    if (type != (cld_type)type || !type_size((cld_type)type))
        refuse(call, "an output has no valid element type");
    return broadcast(number(call->graph, (cld_type)type, 0),
                     shape_from(call, host_ints(call, dims)));
}

// Fills in `argument`. Returns the tensor that the kernel gets as a buffer, or NULL for an argument
// that is no buffer.
static tensor describe_argument(struct operator_call *call, size_t index, int64_t kind,
                                int64_t detail, Cld__Argument *argument) {
    argument->kind = (Cld__Argument__Kind)kind;
    switch (kind) {
    case ARGUMENT(READ):
    case ARGUMENT(WRITE): return input(call, index + 1);
    case ARGUMENT(RETURN): return zeros_for(call, detail, input(call, index + 1));
    case ARGUMENT(VALUE):
        argument->operand = describe_value(call, input(call, index + 1));
        return NULL;
    case ARGUMENT(LOCAL): argument->bytes = (uint64_t)detail; return NULL;
    case ARGUMENT(SAMPLER): return NULL;
    default: refuse(call, "argument %zu is of no known kind", index);
    }
}

static Cld__Call *describe_call(struct operator_call *call) {
    Cld__Call *wire = ARENA_NEW(&call->graph->arena, Cld__Call, 1);
    cld__call__init(wire);
    int64_t source = required_int(call, "source");
    if (source < 0 || (size_t)source >= call->lowering->model->graph->n_sources)
        graph_refute(call->graph, "the graph has no such source");
    struct ints global = host_ints(call, input(call, 0));
    wire->program = (uint32_t)source;
    wire->kernel = (char *)string_attribute(call, "kernel", "");
    wire->global = (int64_t *)global.items;
    wire->local = list_attribute(call, "local", global.count);
    wire->offset = list_attribute(call, "offset", global.count);
    wire->n_global = wire->n_offset = global.count;
    wire->n_local = has_attribute(call, "local") ? global.count : 0;
    wire->n_arguments = call->input_count - 1;
    wire->arguments = ARENA_NEW(&call->graph->arena, Cld__Argument *, wire->n_arguments);
    return wire;
}

static void refuse_gradient(const struct custom_gradient *custom, tensor gradient,
                            tensor *gradients) {
    (void)gradient, (void)gradients;
    graph_refute(custom->result->graph, "a client's kernel has none");
}

// Records that `output` depends on the kernel's buffers. Without that, a gradient would silently
// leave out the paths through the kernel.
static void depend_on(tensor output, const tensor *buffers, size_t count) {
    struct arena *arena = &output->graph->arena;
    node_list operands = {0};
    for (size_t i = 0; i < count; i++)
        if (buffers[i]) LIST_ADD(arena, operands, buffers[i]);
    struct custom_gradient custom = {refuse_gradient, operands.items, operands.count,
                                     .result = output};
    output->custom_gradient = arena_duplicate(arena, &custom, sizeof custom);
}

static tensor lower_kernel(struct operator_call *call) {
    struct arena *arena = &call->graph->arena;
    Cld__Call *wire = describe_call(call);
    size_t count = wire->n_arguments, output_count = 0;
    const int64_t *kinds = list_attribute(call, "kinds", count),
                  *flags = list_attribute(call, "flags", count),
                  *numbers = list_attribute(call, "numbers", count);
    tensor *buffers = ARENA_NEW(arena, tensor, count),
           *outputs = ARENA_NEW(arena, tensor, count + 1);
    for (size_t i = 0; i < count; i++) {
        cld__argument__init(wire->arguments[i] = ARENA_NEW(arena, Cld__Argument, 1));
        if (flags[i] != (uint32_t)flags[i]) refuse(call, "argument %zu has invalid flags", i);
        wire->arguments[i]->flags = (uint32_t)flags[i];
        buffers[i] = describe_argument(call, i, kinds[i], numbers[i], wire->arguments[i]);
    }
    struct unknown_part unknown;
    if (message_find_unknown(&wire->base, &unknown))
        unsupported(call, "this daemon knows no %s", unknown.description);

    lowering_begin_kernel(call->lowering);
    for (size_t i = 0; i < count; i++) {
        if (!buffers[i]) continue;
        bool changes = kinds[i] != ARGUMENT(READ);
        Cld__Operand *operand = wire->arguments[i]->operand = describe_tensor(call, buffers[i]);
        operand->place_case = CLD__OPERAND__PLACE_TENSOR;
        operand->tensor =
            (uint32_t)lowering_add_kernel_operand(call->lowering, buffers[i], changes);
        if (changes)
            outputs[output_count++] =
                graph_input(call->graph, operand->tensor, buffers[i]->type, buffers[i]->shape);
    }
    lowering_end_kernel(call->lowering, wire);
    for (size_t i = 0; i < output_count; i++) {
        if (call->lowering->model->has_gradients) depend_on(outputs[i], buffers, count);
        set_output(call, i, outputs[i]);
    }
    return outputs[0];
}

OPERATOR_FAMILY(custom_kernel) = {
    {"Kernel", lower_kernel, 1, 1 + MAX_ARGUMENTS, MAX_ARGUMENTS,
     "source kernel kinds flags numbers local offset", .domain = OWN_DOMAIN},
    {0},
};
