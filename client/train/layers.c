// Layers: variables, and a few operators over them.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "client/train/net.h"

enum { MAX_SPATIAL = 6 };

struct layer {
    cld_net *net;
    cld_graph *graph;
    const char *name;
    cld_layer_options options;
};

static cld_layer_options read_layer_options(cld_graph *graph, const cld_layer_options *given) {
    cld_layer_options known;
    if (!options_read(&known, sizeof known, given))
        cld_graph_fail(graph, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_layer_options));
    return known;
}

static struct layer layer_of(cld_net *net, const char *name, const cld_layer_options *options) {
    struct layer layer = {net, cld_net_graph(net), name};
    layer.options = read_layer_options(layer.graph, options);
    if (!layer.options.groups) layer.options.groups = 1;
    if (layer.options.epsilon == 0) layer.options.epsilon = 1e-5;
    if (layer.options.momentum == 0) layer.options.momentum = 0.1;
    return layer;
}

// False if the layer cannot be built, for this reason or an earlier one.
static bool takes_sizes(const struct layer *layer, int64_t first, int64_t second) {
    if (!layer->name || !*layer->name) graph_refuse(layer->graph, "a layer needs a name");
    else if (first < 1 || second < 1 || first > INT32_MAX || second > INT32_MAX)
        graph_refuse(layer->graph, "layer \"%s\" cannot have a size of %" PRId64, layer->name,
                     first < 1 || first > INT32_MAX ? first : second);
    return net_is_open(layer->net);
}

static cld_value part(const struct layer *layer, const char *name, cld_shape shape, int32_t fill,
                      double scale) {
    return cld_variable(layer->net, part_name(layer->net, layer->name, name).text, CLD_F32, shape,
                        CLD_VARIABLE_OPTIONS(.fill = fill, .scale = scale));
}

static double bound_for(double fan_in) { return 1 / sqrt(fan_in); }

// The layer's bias, or CLD_NONE if it has no bias.
static cld_value bias_part(const struct layer *layer, const char *name, int64_t size,
                           double bound) {
    if (layer->options.no_bias) return CLD_NONE;
    return part(layer, name, CLD_SHAPE(size), bound > 0 ? CLD_FILL_UNIFORM : CLD_FILL_CONSTANT,
                bound);
}

static cld_value narrowed(const struct layer *layer, cld_value x) {
    cld_type type = layer->net->compute_type;
    return type == CLD_F32 ? x : cld_cast(layer->graph, x, type);
}

static cld_value widened_plus(const struct layer *layer, cld_value y, cld_value bias) {
    if (layer->net->compute_type != CLD_F32) y = cld_cast(layer->graph, y, CLD_F32);
    return bias ? NAMED_OP(layer->graph, "Add", layer->name, y, bias) : y;
}

static cld_value affine(const struct layer *layer, cld_value x, cld_value weight, cld_value bias) {
    x = narrowed(layer, x);
    weight = cld_transpose(layer->graph, narrowed(layer, weight), CLD_SHAPE(1, 0));
    return widened_plus(layer, NAMED_OP(layer->graph, "MatMul", layer->name, x, weight), bias);
}

cld_value cld_linear(cld_net *net, const char *name, cld_value x, int64_t inputs, int64_t outputs,
                     const cld_layer_options *options) {
    struct layer layer = layer_of(net, name, options);
    if (!takes_sizes(&layer, inputs, outputs)) return CLD_NONE;
    double bound = bound_for((double)inputs);
    cld_value weight = part(&layer, "weight", CLD_SHAPE(outputs, inputs), CLD_FILL_UNIFORM, bound);
    return affine(&layer, x, weight, bias_part(&layer, "bias", outputs, bound));
}

cld_value cld_embedding(cld_net *net, const char *name, cld_value indices, int64_t count,
                        int64_t width) {
    struct layer layer = layer_of(net, name, NULL);
    if (!takes_sizes(&layer, count, width)) return CLD_NONE;
    cld_value table = part(&layer, "weight", CLD_SHAPE(count, width), CLD_FILL_NORMAL, 1);
    return NAMED_OP(layer.graph, "Gather", name, table, indices);
}

// Images

static bool takes_kernel(cld_graph *graph, cld_shape kernel) {
    if (kernel.rank < 1 || kernel.rank > MAX_SPATIAL || !kernel.dims || cld_shape_count(kernel) < 1)
        return graph_refuse(graph, "a kernel has 1 to %d sizes, all positive", MAX_SPATIAL);
    return true;
}

// Sets an attribute to `count` copies of `value`, unless the value is 0.
static void set_each(cld_graph *graph, const char *name, int32_t count, int64_t value) {
    int64_t values[2 * MAX_SPATIAL] = {0};
    for (int32_t i = 0; i < count; i++) values[i] = value;
    if (value) cld_set_ints(graph, name, (size_t)count, values);
}

static void set_windows(cld_graph *graph, int32_t rank, const cld_layer_options *options) {
    set_each(graph, "strides", rank, options->stride);
    set_each(graph, "dilations", rank, options->dilation);
    set_each(graph, "pads", 2 * rank, options->padding);
}

static cld_value convolution(const struct layer *layer, cld_value x, int64_t inputs,
                             int64_t outputs, cld_shape kernel, bool transposed) {
    cld_graph *graph = layer->graph;
    int64_t groups = layer->options.groups;
    if (!takes_sizes(layer, inputs, outputs) || !takes_kernel(graph, kernel)) return CLD_NONE;
    if (groups < 1 || inputs % groups || outputs % groups)
        return graph_refuse(graph,
                            "layer \"%s\": its channels cannot be cut into %" PRId64 " groups",
                            layer->name, groups);
    int64_t dims[2 + MAX_SPATIAL] = {transposed ? inputs : outputs,
                                     (transposed ? outputs : inputs) / groups};
    memcpy(dims + 2, kernel.dims, (size_t)kernel.rank * sizeof *dims);
    double bound = bound_for((double)dims[1] * (double)cld_shape_count(kernel));
    cld_value weight =
        part(layer, "weight", cld_shape_of(2 + kernel.rank, dims), CLD_FILL_UNIFORM, bound);
    cld_value bias = bias_part(layer, "bias", outputs, bound);
    const int64_t per_channel[1 + MAX_SPATIAL] = {outputs, 1, 1, 1, 1, 1, 1};
    if (bias) bias = cld_reshape(graph, bias, cld_shape_of(1 + kernel.rank, per_channel));

    x = narrowed(layer, x);
    cld_value y = NAMED_OP(graph, transposed ? "ConvTranspose" : "Conv", layer->name, x,
                           narrowed(layer, weight));
    set_windows(graph, kernel.rank, &layer->options);
    cld_set_int(graph, "group", groups);
    if (transposed) set_each(graph, "output_padding", kernel.rank, layer->options.output_padding);
    if (!layer->net->narrows_images) return widened_plus(layer, y, bias);
    return bias ? narrowed(layer, widened_plus(layer, y, bias)) : y;
}

cld_value cld_conv(cld_net *net, const char *name, cld_value x, int64_t inputs, int64_t outputs,
                   cld_shape kernel, const cld_layer_options *options) {
    struct layer layer = layer_of(net, name, options);
    return convolution(&layer, x, inputs, outputs, kernel, false);
}

cld_value cld_conv_transpose(cld_net *net, const char *name, cld_value x, int64_t inputs,
                             int64_t outputs, cld_shape kernel, const cld_layer_options *options) {
    struct layer layer = layer_of(net, name, options);
    return convolution(&layer, x, inputs, outputs, kernel, true);
}

static cld_value pool(cld_graph *graph, const char *op, cld_value x, cld_shape kernel,
                      const cld_layer_options *options) {
    if (!takes_kernel(graph, kernel)) return CLD_NONE;
    cld_layer_options known = read_layer_options(graph, options);
    cld_value y = CLD_OP(graph, op, x);
    cld_set_ints(graph, "kernel_shape", (size_t)kernel.rank, kernel.dims);
    cld_set_ints(graph, "strides", (size_t)kernel.rank, kernel.dims);
    set_windows(graph, kernel.rank, &known);
    return y;
}

cld_value cld_max_pool(cld_graph *graph, cld_value x, cld_shape kernel,
                       const cld_layer_options *options) {
    return pool(graph, "MaxPool", x, kernel, options);
}

cld_value cld_average_pool(cld_graph *graph, cld_value x, cld_shape kernel,
                           const cld_layer_options *options) {
    return with_int(graph, pool(graph, "AveragePool", x, kernel, options), "count_include_pad", 1);
}

// Norms

// The latest value of a running statistic, so that a layer which a net uses twice updates it twice.
static cld_value statistic(cld_net *net, const char *name, int64_t channels, double start) {
    cld_value value = cld_variable(net, name, CLD_F32, CLD_SHAPE(channels),
                                   CLD_VARIABLE_OPTIONS(.scale = start, .frozen = 1));
    const struct use *use = net_find(net, name);
    return use && use->update ? use->update : value;
}

cld_value cld_batch_norm(cld_net *net, const char *name, cld_value x, int64_t channels,
                         const cld_layer_options *options) {
    struct layer layer = layer_of(net, name, options);
    if (!takes_sizes(&layer, channels, 1)) return CLD_NONE;
    struct name mean = part_name(net, name, "running_mean");
    struct name variance = part_name(net, name, "running_var");
    cld_value inputs[5] = {x, part(&layer, "weight", CLD_SHAPE(channels), CLD_FILL_CONSTANT, 1)};
    inputs[2] = bias_part(&layer, "bias", channels, 0);
    if (!inputs[2])
        inputs[2] = CLD_OP(layer.graph, "ConstantOfShape", CLD_I64S(layer.graph, channels));
    inputs[3] = statistic(net, mean.text, channels, 0);
    inputs[4] = statistic(net, variance.text, channels, 1);

    cld_value outputs[3];
    cld_node(layer.graph, CLD_SIZED(cld_operator, .op = "BatchNormalization", .name = name),
             LENGTH(inputs), inputs, net->training ? 3 : 1, outputs);
    cld_set_float(layer.graph, "epsilon", layer.options.epsilon);
    cld_set_float(layer.graph, "momentum", 1 - layer.options.momentum);
    cld_set_int(layer.graph, "training_mode", net->training);
    if (net->training && net_is_open(net)) {
        net_find(net, mean.text)->update = outputs[1];
        net_find(net, variance.text)->update = outputs[2];
    }
    return outputs[0];
}

cld_value cld_layer_norm(cld_net *net, const char *name, cld_value x, int64_t width,
                         const cld_layer_options *options) {
    struct layer layer = layer_of(net, name, options);
    if (!takes_sizes(&layer, width, 1)) return CLD_NONE;
    cld_value weight = part(&layer, "weight", CLD_SHAPE(width), CLD_FILL_CONSTANT, 1);
    cld_value y = NAMED_OP(layer.graph, "LayerNormalization", name, x, weight,
                           bias_part(&layer, "bias", width, 0));
    cld_set_float(layer.graph, "epsilon", layer.options.epsilon);
    return y;
}

cld_value cld_dropout(cld_net *net, cld_value x, double chance) {
    if (!net_is_open(net)) return CLD_NONE;
    cld_graph *graph = net->graph;
    if (!(chance >= 0 && chance < 1))
        return graph_refuse(graph, "dropout's chance is %g, not from 0 to below 1", chance);
    if (!net->training || chance == 0) return x;
    cld_value inputs[4] = {CLD_OP(graph, "Shape", x)}, draws;
    inputs[1] = net_use(net, model_find(net->model, SEED_NAME));
    inputs[2] = net_use(net, model_find(net->model, STEPS_NAME));
    inputs[3] = i64_scalar(graph, net->draws++);
    cld_node(graph, OWN_OPERATOR("CountedUniform"), LENGTH(inputs), inputs, 1, &draws);
    cld_value dropped = CLD_OP(graph, "Less", draws, cld_f32(graph, (float)chance));
    cld_value factor = CLD_OP(graph, "CastLike", cld_f32(graph, (float)(1 / (1 - chance))), x);
    cld_value kept = cld_mul(graph, x, factor);
    return CLD_OP(graph, "Where", dropped, CLD_OP(graph, "CastLike", cld_f32(graph, 0), x), kept);
}

// Sequences

static cld_value rows_of(cld_graph *graph, cld_value x, int64_t first, int64_t end) {
    if (!x) return CLD_NONE;
    cld_value starts = CLD_I64S(graph, first);
    return CLD_OP(graph, "Slice", x, starts, CLD_I64S(graph, end));
}

static cld_value with_axis(cld_graph *graph, const char *op, cld_value x, int64_t axis) {
    return x ? CLD_OP(graph, op, x, CLD_I64S(graph, axis)) : CLD_NONE;
}

// PyTorch's gates are input, forget, cell and output. ONNX has the output second.
static cld_value gates_part(const struct layer *layer, const char *name, cld_shape shape) {
    cld_graph *graph = layer->graph;
    int64_t width = shape.dims[0] / 4;
    cld_value gates = part(layer, name, shape, CLD_FILL_UNIFORM, bound_for((double)width));
    cld_value pieces[3] = {rows_of(graph, gates, 0, width)};
    pieces[1] = rows_of(graph, gates, 3 * width, 4 * width);
    pieces[2] = rows_of(graph, gates, width, 3 * width);
    gates = with_int(graph, cld_op(graph, "Concat", LENGTH(pieces), pieces), "axis", 0);
    return with_axis(graph, "Unsqueeze", gates, 0);
}

cld_value cld_lstm(cld_net *net, const char *name, cld_value x, int64_t inputs, int64_t width,
                   cld_value *state, const cld_layer_options *options) {
    enum { SEQUENCE, WEIGHTS, RECURRENCE, BIAS, LENGTHS, HIDDEN, CELL, OPERANDS };
    struct layer layer = layer_of(net, name, options);
    cld_graph *graph = layer.graph;
    cld_value operands[OPERANDS] = {x}, outputs[3];
    if (takes_sizes(&layer, inputs, width)) {
        operands[WEIGHTS] = gates_part(&layer, "weight_ih_l0", CLD_SHAPE(4 * width, inputs));
        operands[RECURRENCE] = gates_part(&layer, "weight_hh_l0", CLD_SHAPE(4 * width, width));
    }
    if (net_is_open(net) && !layer.options.no_bias) {
        cld_value first = gates_part(&layer, "bias_ih_l0", CLD_SHAPE(4 * width));
        cld_value second = gates_part(&layer, "bias_hh_l0", CLD_SHAPE(4 * width));
        operands[BIAS] = with_int(graph, CLD_OP(graph, "Concat", first, second), "axis", 1);
    }
    for (int i = 0; state && i < 2; i++)
        operands[HIDDEN + i] = with_axis(graph, "Unsqueeze", state[i], 1);
    cld_node(graph, CLD_SIZED(cld_operator, .op = "LSTM", .name = name), OPERANDS, operands,
             LENGTH(outputs), outputs);
    cld_set_int(graph, "layout", 1);
    for (int i = 0; state && i < 2; i++) state[i] = with_axis(graph, "Squeeze", outputs[1 + i], 1);
    return with_axis(graph, "Squeeze", outputs[0], 2);
}

cld_value cld_attention(cld_net *net, const char *name, cld_value x, cld_value context,
                        cld_value mask, int64_t width, int64_t heads,
                        const cld_layer_options *options) {
    struct layer layer = layer_of(net, name, options);
    cld_graph *graph = layer.graph;
    if (!takes_sizes(&layer, width, heads)) return CLD_NONE;
    cld_value weight = part(&layer, "in_proj_weight", CLD_SHAPE(3 * width, width), CLD_FILL_UNIFORM,
                            sqrt(1.5 / (double)width));
    cld_value bias = bias_part(&layer, "in_proj_bias", 3 * width, 0);
    cld_value operands[4] = {[3] = mask};
    for (int64_t i = 0; i < 3; i++) {
        cld_value rows = rows_of(graph, weight, i * width, (i + 1) * width);
        operands[i] = affine(&layer, i && context ? context : x, rows,
                             rows_of(graph, bias, i * width, (i + 1) * width));
    }
    cld_value y = named_op(graph, "Attention", name, LENGTH(operands), operands);
    cld_set_int(graph, "q_num_heads", heads);
    cld_set_int(graph, "kv_num_heads", heads);
    cld_set_int(graph, "is_causal", layer.options.causal != 0);
    weight = part(&layer, "out_proj.weight", CLD_SHAPE(width, width), CLD_FILL_UNIFORM,
                  bound_for((double)width));
    return affine(&layer, y, weight, bias_part(&layer, "out_proj.bias", width, 0));
}
