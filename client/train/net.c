#include "client/train/net.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Building

cld_value graph_refuse(cld_graph *graph, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    cld_graph_fail(graph, CLD_INVALID, message);
    return CLD_NONE;
}

struct name part_name(cld_net *net, const char *owner, const char *part) {
    struct name name = {""};
    if (!owner || !*owner) graph_refuse(cld_net_graph(net), "a layer needs a name");
    else if (snprintf(name.text, sizeof name.text, "%s.%s", owner, part) >= MAX_NAME)
        graph_refuse(cld_net_graph(net), "the name \"%.100s...\" is too long", name.text);
    return name;
}

cld_value named_op(cld_graph *graph, const char *op, const char *name, size_t count,
                   const cld_value *inputs) {
    cld_value output;
    cld_node(graph, CLD_SIZED(cld_operator, .op = op, .name = name), count, inputs, 1, &output);
    return output;
}

cld_value with_int(cld_graph *graph, cld_value result, const char *name, int64_t value) {
    cld_set_int(graph, name, value);
    return result;
}

cld_value i64_scalar(cld_graph *graph, int64_t value) {
    return cld_constant(graph, CLD_I64, CLD_SCALAR, &value);
}

cld_net *cld_net_new(cld_model *model, const cld_net_options *options) {
    cld_net_options known;
    bool understood = options_read(&known, sizeof known, options);
    cld_net *net = model ? malloc(sizeof *net) : NULL;
    if (!net) return NULL;
    model->references++;
    *net = (cld_net){model, cld_graph_new(model->client), .training = known.training,
                     .compute_type = known.compute_type ? known.compute_type : CLD_F32,
                     .narrows_images = known.narrow_images};
    if (model->creation.status)
        cld_graph_fail(net->graph, model->creation.status, model->creation.message);
    if (!understood) cld_graph_fail(net->graph, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_net_options));
    if (net->compute_type != CLD_F32 && net->compute_type != CLD_F16 &&
        net->compute_type != CLD_BF16)
        graph_refuse(net->graph, "a net computes in f32, f16 or bf16");
    return net;
}

void cld_net_free(cld_net *net) {
    if (!net) return;
    cld_program_free(net->program);
    cld_graph_free(net->graph);
    cld_model_free(net->model);
    free(net->uses);
    free(net);
}

cld_graph *cld_net_graph(cld_net *net) { return net ? net->graph : NULL; }

bool net_is_open(cld_net *net) {
    if (net && net->program) graph_refuse(net->graph, "a net cannot be changed once it is loaded");
    return net && cld_graph_status(net->graph) == CLD_OK;
}

struct use *net_find(cld_net *net, const char *name) {
    for (size_t i = 0; name && i < net->use_count; i++)
        if (strcmp(net->uses[i].variable->name, name) == 0) return &net->uses[i];
    return NULL;
}

cld_value net_use(cld_net *net, const cld_variable_info *variable) {
    const struct use *earlier = net_find(net, variable->name);
    if (earlier) return earlier->value;
    struct use *uses = reallocarray(net->uses, net->use_count + 1, sizeof *uses);
    if (!uses) {
        cld_graph_fail(net->graph, CLD_NO_MEMORY, "out of memory");
        return CLD_NONE;
    }
    net->uses = uses;
    cld_value value = cld_input(net->graph, variable->name, cld_tensor_type(variable->tensor),
                                cld_tensor_shape(variable->tensor));
    uses[net->use_count++] = (struct use){variable, value};
    return value;
}

void cld_assign(cld_net *net, const char *name, cld_value value) {
    if (!net_is_open(net)) return;
    struct use *use = net_find(net, name);
    if (!use) graph_refuse(net->graph, "the net has no variable \"%s\"", name ? name : "");
    else if (use->update) graph_refuse(net->graph, "variable \"%s\" is assigned twice", name);
    else if (!value) graph_refuse(net->graph, "variable \"%s\" is assigned no value", name);
    else use->update = value;
}

// Running

cld_program *cld_net_load(cld_net *net, const cld_load_options *options) {
    if (!net || net->program) return net ? net->program : NULL;
    if (net->training && net_is_open(net)) {
        cld_value steps = net_use(net, model_find(net->model, STEPS_NAME));
        cld_assign(net, STEPS_NAME, cld_add(net->graph, steps, i64_scalar(net->graph, 1)));
    }
    // Outputs are computed in order. With the last layer first, each gradient is used as soon as
    // the backward pass has it, and its memory is free for the next.
    for (size_t i = net->use_count; i--;)
        if (net->uses[i].update)
            cld_output(net->graph, net->uses[i].variable->name, net->uses[i].update);

    cld_load_options known;
    if (!options_read(&known, sizeof known, options))
        cld_graph_fail(net->graph, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_load_options));
    known.size = sizeof known;
    known.device = net->model->device;
    known.devices = NULL;
    return net->program = cld_load(net->graph, &known);
}

// Makes an array of the caller's bindings followed by the variables', which the caller frees.
static cld_binding *bind_variables(const cld_net *net, cld_bindings *bindings, bool only_updated) {
    cld_binding *items = calloc(bindings->count + net->use_count + 1, sizeof *items);
    if (!items) return NULL;
    // A NULL array is passed on, for libcld to report.
    if (bindings->count && !bindings->items) return items;
    if (bindings->count) memcpy(items, bindings->items, bindings->count * sizeof *items);
    bindings->items = items;
    for (size_t n = 0; n < net->use_count; n++) {
        size_t i = only_updated ? net->use_count - 1 - n : n; // The order of the graph's ports.
        const cld_variable_info *variable = net->uses[i].variable;
        if (net->uses[i].update || !only_updated)
            items[bindings->count++] =
                (cld_binding){variable->name, cld_in_tensor(variable->tensor)};
    }
    return items;
}

cld_job *cld_net_submit(cld_net *net, cld_bindings inputs, cld_bindings outputs,
                        const cld_job_options *options) {
    cld_program *program = cld_net_load(net, NULL);
    if (!program) return NULL;
    cld_binding *read = bind_variables(net, &inputs, false);
    cld_binding *written = bind_variables(net, &outputs, true);
    cld_job *job = read && written ? cld_submit_with(program, inputs, outputs, options) : NULL;
    free(read);
    free(written);
    return job;
}

cld_job *cld_net_run(cld_net *net, cld_bindings inputs) {
    cld_job *job = cld_net_submit(net, inputs, CLD_NOTHING, NULL);
    while (cld_wait(job, CLD_FOREVER) == CLD_INTERRUPTED) continue;
    return job;
}
