// The public calls.
#include "client/common/options.h"
#include "client/onnx/emit.h"
#include "client/onnx/file.h"
#include "client/onnx/function.h"
#include "client/onnx/tensor.h"
#include "proto/unpack.h"

static void feed_input(struct reader *reader, struct scope *scope, const cld_onnx_link *link) {
    const char *name = link->name ? link->name : "";
    const struct definition *definition = body_find(scope->body, name);
    if (!definition || !definition->input)
        reader_fail(reader, CLD_INVALID, "the model has no input \"%s\"", name);
    else if (!link->value) reader_fail(reader, CLD_INVALID, "input \"%s\" is fed no value", name);
    else scope_set(scope, name, link->value);
}

static void fetch_output(struct reader *reader, struct scope *scope, cld_onnx_link *link) {
    const char *name = link->name ? link->name : "";
    if (body_find(scope->body, name)) link->value = scope_get(reader, scope, name);
    else reader_fail(reader, CLD_INVALID, "the model has no value \"%s\"", name);
}

static void replace_initializers(struct reader *reader, struct scope *scope,
                                 const cld_onnx_options *options) {
    for (size_t i = 0; i < scope->body->definition_count && reader_is_ok(reader); i++) {
        const struct definition *definition = &scope->body->definitions[i];
        if (definition->dense && !scope->values[i])
            scope->values[i] = tensor_replace(reader, definition->dense, definition->name, options);
    }
}

static void add_model(struct reader *reader, size_t input_count, const cld_onnx_link *inputs,
                      size_t output_count, cld_onnx_link *outputs,
                      const cld_onnx_options *options) {
    const Onnx__Model *model = reader->model;
    struct scope scope = {.body = body_of_graph(reader, model->graph)};
    if (scope.body && scope_init(reader, &scope)) {
        for (size_t i = 0; i < input_count; i++) feed_input(reader, &scope, &inputs[i]);
        if (options->replace) replace_initializers(reader, &scope, options);
        scope_add_inputs(reader, &scope);
        emit_steps(reader, &scope);
        for (size_t i = 0; i < output_count; i++) fetch_output(reader, &scope, &outputs[i]);
        if (!output_count) scope_add_outputs(reader, &scope);
    }
    scope_deinit(&scope);
    body_free(scope.body);
    for (size_t i = 0; i < model->n_metadata; i++)
        cld_graph_set_metadata(reader->graph, model->metadata[i]->key, model->metadata[i]->value);
}

void cld_onnx_add(cld_graph *graph, const char *path, size_t input_count,
                  const cld_onnx_link *inputs, size_t output_count, cld_onnx_link *outputs) {
    cld_onnx_add_with(graph, path, input_count, inputs, output_count, outputs, NULL);
}

void cld_onnx_add_with(cld_graph *graph, const char *path, size_t input_count,
                       const cld_onnx_link *inputs, size_t output_count, cld_onnx_link *outputs,
                       const cld_onnx_options *options) {
    cld_onnx_options known;
    bool understood = options_read(&known, sizeof known, options) && !known.reserved;
    if ((!path && !known.bytes) || (input_count && !inputs) || (output_count && !outputs)) {
        cld_graph_fail(graph, CLD_INVALID, "cld_onnx_add was given NULL");
        return;
    }
    for (size_t i = 0; i < output_count; i++) outputs[i].value = CLD_NONE;
    if (!understood) cld_graph_fail(graph, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_onnx_options));
    struct reader reader = {
        .graph = graph, .path = path, .bytes = known.bytes, .file_size = known.byte_count};
    if (reader_is_ok(&reader) && file_read_model(&reader) && functions_init(&reader))
        add_model(&reader, input_count, inputs, output_count, outputs, &known);
    functions_deinit(&reader);
    message_free(reader.model);
}

cld_program *cld_onnx_load(cld_client *client, const char *path, const cld_load_options *options) {
    cld_graph *graph = cld_graph_new(client);
    cld_onnx_add(graph, path, 0, NULL, 0, NULL);
    cld_program *program = cld_load(graph, options);
    cld_graph_free(graph);
    return program;
}

cld_program *cld_onnx_load_bytes(cld_client *client, const void *bytes, size_t size,
                                 const cld_load_options *options) {
    cld_graph *graph = cld_graph_new(client);
    cld_onnx_add_with(graph, NULL, 0, NULL, 0, NULL,
                      CLD_ONNX_OPTIONS(.bytes = bytes, .byte_count = size));
    cld_program *program = cld_load(graph, options);
    cld_graph_free(graph);
    return program;
}
