// Nodes and their attributes.
#include <string.h>

#include "client/lib/arguments.h"
#include "client/lib/graph.h"

static Cld__Node *add_node(cld_graph *graph, const cld_operator *op, size_t input_count,
                           const cld_value *inputs, size_t output_count) {
    graph_check_array(graph, input_count, inputs, op->op);
    for (size_t i = 0; graph_is_ok(graph) && i < input_count; i++)
        if (inputs[i] != CLD_NONE) graph_check_value(graph, inputs[i], op->op);
    if (!graph_is_ok(graph)) return NULL;
    Cld__Node *node = GRAPH_APPEND(graph, node, graph->current->message, nodes);
    if (!node) return NULL;
    bool standard = op->domain && strcmp(op->domain, "ai.onnx") == 0;
    node->op = arena_text(&graph->arena, op->op);
    node->domain = arena_text(&graph->arena, standard ? "" : op->domain);
    node->name = arena_text(&graph->arena, op->name);
    node->opset = op->opset ? op->opset : CLD_OPSET;
    node->n_inputs = input_count;
    node->inputs = ARENA_COPY(&graph->arena, inputs, input_count);
    node->n_outputs = output_count;
    node->outputs = ARENA_NEW(&graph->arena, cld_value, output_count);
    if (!graph_is_ok(graph)) return NULL;
    for (size_t i = 0; i < output_count; i++) node->outputs[i] = ++graph->message.value_count;
    return node;
}

void cld_node(cld_graph *graph, const cld_operator *op, size_t input_count, const cld_value *inputs,
              size_t output_count, cld_value *outputs) {
    cld_operator known;
    if (!options_read(&known, sizeof known, op))
        cld_graph_fail(graph, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_operator));
    const Cld__Node *node = NULL;
    if (!known.op || !*known.op) cld_graph_fail(graph, CLD_INVALID, "a node names no operator");
    else if (graph_is_ok(graph) && graph_check_array(graph, output_count, outputs, known.op))
        node = add_node(graph, &known, input_count, inputs, output_count);
    for (size_t i = 0; outputs && i < output_count; i++)
        outputs[i] = node ? node->outputs[i] : CLD_NONE;
}

cld_value cld_op(cld_graph *graph, const char *op, size_t count, const cld_value *inputs) {
    cld_value output;
    cld_node(graph, &(cld_operator){sizeof(cld_operator), .op = op}, count, inputs, 1, &output);
    return output;
}

static Cld__Node *latest_node(cld_graph *graph, const char *user) {
    if (!graph_is_ok(graph)) return NULL;
    const Cld__Block *block = graph->current->message;
    if (block->n_nodes) return block->nodes[block->n_nodes - 1];
    error_set(&graph->error, CLD_INVALID, "\"%s\" comes before any node of its block", user);
    return NULL;
}

void cld_omit_output(cld_graph *graph, size_t index) {
    Cld__Node *node = latest_node(graph, "cld_omit_output");
    if (!node) return;
    if (index < node->n_outputs) node->outputs[index] = CLD_NONE;
    else error_set(&graph->error, CLD_INVALID, "%s has no output %zu to omit", node->op, index);
}

// An empty attribute of the latest node, in the place of any earlier one of that name, or NULL.
static Cld__Attribute *set_attribute(cld_graph *graph, const char *name, Cld__Attribute__Kind kind,
                                     size_t count, const void *values) {
    if (!name || !*name) {
        cld_graph_fail(graph, CLD_INVALID, "an attribute needs a name");
        return NULL;
    }
    Cld__Node *node = latest_node(graph, name);
    if (!node || !graph_check_array(graph, count, values, name)) return NULL;
    Cld__Attribute *attribute = NULL;
    for (size_t i = 0; i < node->n_attributes; i++)
        if (strcmp(node->attributes[i]->name, name) == 0) attribute = node->attributes[i];
    if (!attribute) attribute = GRAPH_APPEND(graph, attribute, node, attributes);
    if (!attribute) return NULL;
    cld__attribute__init(attribute);
    attribute->name = arena_text(&graph->arena, name);
    attribute->kind = kind;
    return attribute;
}

void cld_set_ints(cld_graph *graph, const char *name, size_t count, const int64_t *values) {
    Cld__Attribute *attribute =
        set_attribute(graph, name, CLD__ATTRIBUTE__KIND__KIND_INTS, count, values);
    if (!attribute) return;
    attribute->n_ints = count;
    attribute->ints = ARENA_COPY(&graph->arena, values, count);
}

void cld_set_floats(cld_graph *graph, const char *name, size_t count, const double *values) {
    Cld__Attribute *attribute =
        set_attribute(graph, name, CLD__ATTRIBUTE__KIND__KIND_FLOATS, count, values);
    if (!attribute) return;
    attribute->n_floats = count;
    attribute->floats = ARENA_COPY(&graph->arena, values, count);
}

void cld_set_strings(cld_graph *graph, const char *name, size_t count, const char *const *values) {
    Cld__Attribute *attribute =
        set_attribute(graph, name, CLD__ATTRIBUTE__KIND__KIND_STRINGS, count, values);
    for (size_t i = 0; attribute && i < count; i++)
        arena_append(&graph->arena, &attribute->strings, &attribute->n_strings,
                     arena_text(&graph->arena, values[i]));
}

void cld_set_int(cld_graph *graph, const char *name, int64_t value) {
    cld_set_ints(graph, name, 1, &value);
}

void cld_set_float(cld_graph *graph, const char *name, double value) {
    cld_set_floats(graph, name, 1, &value);
}

void cld_set_string(cld_graph *graph, const char *name, const char *value) {
    cld_set_strings(graph, name, 1, &value);
}

void cld_set_tensor(cld_graph *graph, const char *name, cld_value constant) {
    Cld__Attribute *attribute =
        set_attribute(graph, name, CLD__ATTRIBUTE__KIND__KIND_TENSOR, 0, NULL);
    if (attribute && graph_check_value(graph, constant, name)) attribute->tensor = constant;
}

void cld_set_block(cld_graph *graph, const char *name, cld_block block) {
    Cld__Attribute *attribute =
        set_attribute(graph, name, CLD__ATTRIBUTE__KIND__KIND_BLOCK, 0, NULL);
    if (!attribute) return;
    if (block > graph->current->index && block < graph->message.n_blocks) attribute->block = block;
    else
        error_set(&graph->error, CLD_INVALID, "\"%s\": %u is not a block inside this one", name,
                  block);
}
