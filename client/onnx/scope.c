#include "client/onnx/scope.h"

#include <stdlib.h>

#include "client/onnx/tensor.h"

// Before this version every initializer had to be listed as an input, so listing meant nothing.
enum { FIRST_IR_WITH_DEFAULTS = 4 };

bool scope_init(struct reader *reader, struct scope *scope) {
    size_t count = scope->body->definition_count;
    if (reader_charge(reader, count * sizeof(struct definition)))
        scope->values = reader_allocate(reader, count, sizeof(cld_value));
    return scope->values;
}

void scope_deinit(struct scope *scope) { free(scope->values); }

static cld_value *slot(struct scope *scope, const struct definition *definition) {
    return &scope->values[definition - scope->body->definitions];
}

void scope_set(struct scope *scope, const char *name, cld_value value) {
    const struct definition *definition = body_find(scope->body, name);
    if (definition) *slot(scope, definition) = value;
}

// Initializers are read on first use, so one that nothing uses costs nothing, whatever its type.
static cld_value initializer(struct reader *reader, struct definition *definition) {
    if (definition->constant) return definition->constant;
    if (definition->dense)
        definition->constant = tensor_add(reader, definition->dense, definition->name);
    if (definition->sparse)
        definition->constant = tensor_add_sparse(reader, definition->sparse, definition->name);
    return definition->constant;
}

cld_value scope_get(struct reader *reader, struct scope *scope, const char *name) {
    if (!*name || !reader_is_ok(reader)) return CLD_NONE;
    for (; scope; scope = scope->outer) {
        struct definition *definition = body_find(scope->body, name);
        if (!definition) continue;
        cld_value value = *slot(scope, definition);
        return value ? value : initializer(reader, definition);
    }
    reader_fail(reader, CLD_INVALID, "\"%s\" is used, but nothing defines it", name);
    return CLD_NONE;
}

void scope_add_inputs(struct reader *reader, struct scope *scope) {
    const Onnx__Graph *graph = scope->body->graph;
    bool can_have_defaults = !scope->outer && reader->model->ir_version >= FIRST_IR_WITH_DEFAULTS;
    for (size_t i = 0; i < graph->n_inputs && reader_is_ok(reader); i++) {
        struct definition *definition = body_find(scope->body, graph->inputs[i]->name);
        if (!definition) {
            reader_fail(reader, CLD_INVALID, "an input has no name");
            return;
        }
        bool constant = (definition->dense || definition->sparse) && !can_have_defaults;
        if (!constant && !*slot(scope, definition))
            *slot(scope, definition) =
                port_add_input(reader, graph->inputs[i], initializer(reader, definition));
    }
}

void scope_add_outputs(struct reader *reader, struct scope *scope) {
    const Onnx__Graph *graph = scope->body->graph;
    for (size_t i = 0; i < graph->n_outputs; i++) {
        const Onnx__ValueInfo *output = graph->outputs[i];
        cld_value value = scope_get(reader, scope, output->name);
        if (value) port_add_output(reader, output, value);
        else reader_fail(reader, CLD_INVALID, "output \"%s\" has no value", output->name);
    }
}
