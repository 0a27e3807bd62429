// One operator as a job: a graph of one node, whose program stays in the daemon's cache.
#include <stdio.h>

#include "cld_math.h"
#include "client/lib/arguments.h"
#include "client/lib/graph.h"

enum { ATTRIBUTE_INT = 1, ATTRIBUTE_FLOAT, ATTRIBUTE_STRING, ATTRIBUTE_INTS, ATTRIBUTE_FLOATS };
enum { NUMBER_SIZE = sizeof "18446744073709551615" };

cld_attribute cld_int_attribute(const char *name, int64_t value) {
    return (cld_attribute){name, ATTRIBUTE_INT, .integer = value};
}

cld_attribute cld_float_attribute(const char *name, double value) {
    return (cld_attribute){name, ATTRIBUTE_FLOAT, .real = value};
}

cld_attribute cld_string_attribute(const char *name, const char *value) {
    return (cld_attribute){name, ATTRIBUTE_STRING, .values = value};
}

cld_attribute cld_ints_attribute(const char *name, size_t count, const int64_t *values) {
    return (cld_attribute){name, ATTRIBUTE_INTS, .count = count, values};
}

cld_attribute cld_floats_attribute(const char *name, size_t count, const double *values) {
    return (cld_attribute){name, ATTRIBUTE_FLOATS, .count = count, values};
}

static void set_attribute(cld_graph *graph, const cld_attribute *attribute) {
    const char *name = attribute->name;
    switch (attribute->kind) {
    case ATTRIBUTE_INT: cld_set_int(graph, name, attribute->integer); break;
    case ATTRIBUTE_FLOAT: cld_set_float(graph, name, attribute->real); break;
    case ATTRIBUTE_STRING: cld_set_string(graph, name, attribute->values); break;
    case ATTRIBUTE_INTS: cld_set_ints(graph, name, attribute->count, attribute->values); break;
    case ATTRIBUTE_FLOATS: cld_set_floats(graph, name, attribute->count, attribute->values); break;
    default: cld_graph_fail(graph, CLD_INVALID, "an attribute is of no known kind");
    }
}

struct application {
    cld_graph *graph;
    const cld_device *device; // The device of the operation's first tensor, or NULL.
};

// Inputs and outputs are named by their positions.
static const char *name_of(cld_graph *graph, size_t position) {
    char name[NUMBER_SIZE];
    snprintf(name, sizeof name, "%zu", position);
    return arena_text(&graph->arena, name);
}

static cld_bindings bind(struct application *application, size_t count, const cld_data *all) {
    cld_binding *items = ARENA_NEW(&application->graph->arena, cld_binding, count);
    size_t bound = 0;
    for (size_t i = 0; items && all && i < count; i++) {
        if (all[i].place == CLD_PLACE_NONE) continue;
        items[bound++] = (cld_binding){name_of(application->graph, i), all[i]};
        if (!application->device && is_in_tensor(&all[i]))
            application->device = cld_tensor_device(all[i].object);
    }
    return cld_bind(bound, items);
}

static cld_value add_input(cld_graph *graph, size_t position, const cld_data *data) {
    if (data->place == CLD_PLACE_NONE) return CLD_NONE;
    if (is_in_tensor(data) && cld_tensor_status(data->object) != CLD_OK)
        cld_graph_fail(graph, cld_tensor_status(data->object), cld_tensor_error(data->object));
    return cld_input(graph, name_of(graph, position),
                     is_in_tensor(data) ? cld_tensor_type(data->object) : data->type,
                     cld_shape_of(CLD_ANY, NULL));
}

static void build(cld_graph *graph, const cld_operation *operation) {
    size_t output_count = operation->output_count ? operation->output_count : 1;
    cld_value *inputs = ARENA_NEW(&graph->arena, cld_value, operation->input_count);
    cld_value *outputs = ARENA_NEW(&graph->arena, cld_value, output_count);
    graph_check_array(graph, operation->input_count, operation->inputs, "inputs");
    graph_check_array(graph, operation->attribute_count, operation->attributes, "attributes");
    if (!graph_is_ok(graph)) return;
    for (size_t i = 0; i < operation->input_count; i++)
        inputs[i] = add_input(graph, i, &operation->inputs[i]);
    cld_node(graph, &(cld_operator){sizeof(cld_operator), operation->opset, operation->op},
             operation->input_count, inputs, output_count, outputs);
    for (size_t i = 0; i < operation->attribute_count; i++)
        set_attribute(graph, &operation->attributes[i]);
    for (size_t i = 0; i < output_count; i++) cld_output(graph, name_of(graph, i), outputs[i]);
}

cld_job *cld_apply(cld_client *client, const cld_operation *operation,
                   const cld_job_options *options) {
    struct application application = {cld_graph_new(client)};
    if (!application.graph) return NULL;
    cld_operation known;
    if (!options_read(&known, sizeof known, operation))
        cld_graph_fail(application.graph, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_operation));
    build(application.graph, &known);
    cld_bindings inputs = bind(&application, known.input_count, known.inputs);
    cld_bindings outputs = bind(&application, known.output_count, known.outputs);
    char device[NUMBER_SIZE] = "";
    if (application.device) snprintf(device, sizeof device, "%d", application.device->index);
    cld_program *program = cld_load(application.graph, CLD_LOAD_OPTIONS(.device = device));
    cld_job *job = cld_submit_with(program, inputs, outputs, options);
    cld_program_free(program);
    cld_graph_free(application.graph);
    return job;
}
