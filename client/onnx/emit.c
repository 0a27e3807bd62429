#include "client/onnx/emit.h"

#include <stdlib.h>
#include <string.h>

#include "client/onnx/function.h"
#include "client/onnx/tensor.h"

// The least that reader_charge counts for a node or an attribute: about the memory that it takes in
// a graph.
enum { ITEM_SIZE = 256 };

enum attribute_kind {
    KIND_UNSTATED = 0,
    KIND_REAL = 1,
    KIND_INTEGER = 2,
    KIND_TEXT = 3,
    KIND_TENSOR = 4,
    KIND_GRAPH = 5,
    KIND_REALS = 6,
    KIND_INTEGERS = 7,
    KIND_TEXTS = 8,
    KIND_SPARSE_TENSOR = 11,
    KIND_TYPE = 13,
};

// The oldest files do not state the kind.
static int32_t kind_of(const Onnx__Attribute *attribute) {
    if (attribute->kind != KIND_UNSTATED) return attribute->kind;
    if (attribute->has_real) return KIND_REAL;
    if (attribute->has_integer) return KIND_INTEGER;
    if (attribute->has_text) return KIND_TEXT;
    if (attribute->tensor) return KIND_TENSOR;
    if (attribute->has_graph) return KIND_GRAPH;
    if (attribute->n_reals) return KIND_REALS;
    return attribute->n_texts ? KIND_TEXTS : KIND_INTEGERS;
}

// Attributes

static void set_reals(struct reader *reader, const char *name, size_t count, const float *reals) {
    double *values = reader_allocate(reader, count, sizeof *values);
    if (!values) return;
    for (size_t i = 0; i < count; i++) values[i] = reals[i];
    cld_set_floats(reader->graph, name, count, values);
    free(values);
}

static void set_texts(struct reader *reader, const char *name, size_t count,
                      const ProtobufCBinaryData *texts) {
    char **values = reader_allocate(reader, count, sizeof *values);
    if (!values) return;
    for (size_t i = 0; i < count && reader_charge(reader, texts[i].len); i++) {
        values[i] = reader_allocate(reader, texts[i].len + 1, 1);
        if (values[i] && texts[i].len) memcpy(values[i], texts[i].data, texts[i].len);
    }
    cld_set_strings(reader->graph, name, count, (const char *const *)values);
    for (size_t i = 0; i < count; i++) free(values[i]);
    free(values);
}

static cld_block emit_block(struct reader *reader, struct argument argument) {
    if (!reader_enter_subgraph(reader)) return 0;
    struct scope scope = {argument.subgraph, argument.scope, argument.scope->call};
    cld_block_begin(reader->graph);
    if (scope_init(reader, &scope)) {
        scope_add_inputs(reader, &scope);
        if (emit_steps(reader, &scope)) scope_add_outputs(reader, &scope);
    }
    scope_deinit(&scope);
    reader->subgraph_depth--;
    return cld_block_end(reader->graph);
}

// False for a kind that cld cannot carry.
static bool set_attribute(struct reader *reader, const Onnx__Node *node, const char *name,
                          struct argument argument) {
    const Onnx__Attribute *attribute = argument.attribute;
    cld_graph *graph = reader->graph;
    const char *tensor_name = node->n_outputs ? node->outputs[0] : name;
    switch (kind_of(attribute)) {
    case KIND_INTEGER: cld_set_int(graph, name, attribute->integer); return true;
    case KIND_INTEGERS:
        cld_set_ints(graph, name, attribute->n_integers, attribute->integers);
        return true;
    case KIND_REAL: cld_set_float(graph, name, attribute->real); return true;
    case KIND_REALS: set_reals(reader, name, attribute->n_reals, attribute->reals); return true;
    case KIND_TEXT: set_texts(reader, name, 1, &attribute->text); return true;
    case KIND_TEXTS: set_texts(reader, name, attribute->n_texts, attribute->texts); return true;
    case KIND_TENSOR:
        if (!attribute->tensor) return false;
        cld_set_tensor(graph, name, tensor_add(reader, attribute->tensor, tensor_name));
        return true;
    case KIND_SPARSE_TENSOR:
        if (!attribute->sparse_tensor) return false;
        // Once the tensor is dense, it is the ordinary attribute "value" of Constant.
        if (strcmp(name, "sparse_value") == 0) name = "value";
        cld_set_tensor(graph, name,
                       tensor_add_sparse(reader, attribute->sparse_tensor, tensor_name));
        return true;
    case KIND_GRAPH:
        if (!argument.subgraph) return false;
        cld_set_block(graph, name, emit_block(reader, argument));
        return true;
    // The type of an empty optional has no effect on any result.
    case KIND_TYPE: return strcmp(node->op, "Optional") == 0;
    default: return false;
    }
}

static void emit_attribute(struct reader *reader, struct scope *scope, const struct step *step,
                           size_t index) {
    const Onnx__Node *node = step->node;
    const char *name = node->attributes[index]->name;
    struct argument argument = function_resolve(scope, step, index);
    const Onnx__Attribute *attribute = argument.attribute;
    if (!attribute) return;
    size_t item_count = attribute->n_integers + attribute->n_reals + attribute->n_texts;
    if (reader_charge(reader, strlen(name) + item_count * sizeof(int64_t)) &&
        !set_attribute(reader, node, name, argument))
        reader_fail(reader, CLD_UNSUPPORTED,
                    "%s \"%s\": attribute \"%s\" is of a kind that cld does not support", node->op,
                    node->name, name);
}

// Nodes

static void emit_operator(struct reader *reader, struct scope *scope, const struct step *step,
                          const cld_value *inputs, cld_value *outputs) {
    const Onnx__Node *node = step->node;
    // Many exporters name no nodes, and a message must still say which one it means.
    const char *name = !*node->name && node->n_outputs ? node->outputs[0] : node->name;
    if (!*node->op) reader_fail(reader, CLD_INVALID, "node \"%s\" names no operator", name);
    reader_charge(reader, strlen(name) + strlen(node->op) + strlen(node->domain));
    cld_operator op = {sizeof op, function_opset(reader, scope, node), node->op, node->domain,
                       name};
    cld_node(reader->graph, &op, node->n_inputs, inputs, node->n_outputs, outputs);
    for (size_t i = 0; i < node->n_outputs; i++)
        if (!*node->outputs[i]) cld_omit_output(reader->graph, i);
    for (size_t i = 0; i < node->n_attributes && reader_is_ok(reader); i++)
        emit_attribute(reader, scope, step, i);
}

static bool check_call(struct reader *reader, const struct call *call) {
    const Onnx__Function *function = call->function;
    const Onnx__Node *node = call->step->node;
    for (const struct call *open = call->caller->call; open; open = open->caller->call)
        if (open->function == function)
            return reader_fail(reader, CLD_INVALID, "function %s calls itself", function->name);
    if (node->n_inputs > function->n_inputs || node->n_outputs > function->n_outputs)
        return reader_fail(reader, CLD_INVALID,
                           "%s \"%s\" has more inputs or outputs than its function", node->op,
                           node->name);
    return true;
}

static void emit_call(struct reader *reader, struct scope *caller, const struct step *step,
                      struct function *function, const cld_value *inputs, cld_value *outputs) {
    const Onnx__Function *message = function->message;
    struct call call = {message, step, caller};
    if (!check_call(reader, &call)) return;
    if (!function->body) function->body = body_of_function(reader, message);
    if (!function->body || !reader_enter_call(reader)) return;
    struct scope scope = {function->body, .call = &call};
    if (scope_init(reader, &scope)) {
        for (size_t i = 0; i < step->node->n_inputs; i++)
            scope_set(&scope, message->inputs[i], inputs[i]);
        emit_steps(reader, &scope);
        for (size_t i = 0; i < step->node->n_outputs; i++)
            outputs[i] = scope_get(reader, &scope, message->outputs[i]);
    }
    scope_deinit(&scope);
    reader->call_depth--;
}

static void emit_step(struct reader *reader, struct scope *scope, const struct step *step) {
    const Onnx__Node *node = step->node;
    size_t value_count = node->n_inputs + node->n_outputs;
    if (!reader_charge(reader,
                       (1 + node->n_attributes) * ITEM_SIZE + value_count * sizeof(cld_value)))
        return;
    cld_value *inputs = reader_allocate(reader, value_count, sizeof *inputs);
    if (!inputs) return;
    cld_value *outputs = inputs + node->n_inputs;
    for (size_t i = 0; i < node->n_inputs; i++)
        inputs[i] = scope_get(reader, scope, node->inputs[i]);
    struct function *function = function_called_by(reader, node);
    if (function) emit_call(reader, scope, step, function, inputs, outputs);
    else emit_operator(reader, scope, step, inputs, outputs);
    for (size_t i = 0; i < node->n_outputs; i++) scope_set(scope, node->outputs[i], outputs[i]);
    free(inputs);
}

bool emit_steps(struct reader *reader, struct scope *scope) {
    for (size_t i = 0; i < scope->body->step_count && reader_is_ok(reader); i++)
        emit_step(reader, scope, scope->body->order[i]);
    return reader_is_ok(reader);
}
