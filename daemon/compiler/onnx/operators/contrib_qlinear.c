// ONNX Runtime's operators from 8-bit integers to 8-bit integers, which make up a model in
// QOperator form. Most dequantise their operands, apply one of ONNX's operators, and quantise.
#include <string.h>

#include "daemon/compiler/onnx/operators/contrib_quantized.h"
#include "daemon/compiler/onnx/operators/geometry.h"

// The opset of the operators that these stand for.
enum { OPSET = 13 };

// Quantises y by input `index` and the next, to the type of the operand at `operand`.
static tensor quantized_output(struct operator_call *call, tensor y, size_t index, size_t operand) {
    return quantized(y, input(call, index), optional_input(call, index + 1),
                     input(call, operand)->type);
}

// "Add" for QLinearAdd.
static const char *plain_name(struct operator_call *call) {
    return call->node->op + strlen("QLinear");
}

static tensor from_layout(tensor x, bool channels_last) {
    return channels_last ? move_axis(x, -1, 1) : x;
}

static tensor to_layout(tensor y, bool channels_last) {
    return channels_last ? move_axis(y, 1, -1) : y;
}

static tensor lower_unary(struct operator_call *call) {
    bool channels_last = int_attribute(call, "channels_last", 0);
    tensor x = from_layout(dequantized_input(call, 0), channels_last);
    int64_t opset = int_attribute(call, "opset", OPSET); // Softmax's axis depends on it.
    tensor y = LOWER_AS(call, plain_name(call), opset < OPSET ? OPSET - 1 : OPSET, x);
    return to_layout(quantized_output(call, y, 3, 0), channels_last);
}

// Unlike AveragePool's, its padding includes what ceil_mode adds.
static tensor lower_average_pool(struct operator_call *call) {
    if (!int_attribute(call, "count_include_pad", 0)) return lower_unary(call);
    bool channels_last = int_attribute(call, "channels_last", 0);
    image_input(call, 0);
    tensor x = from_layout(dequantized_input(call, 0), channels_last);
    struct geometry geometry =
        read_geometry(call, spatial_sizes(x).count, ints_attribute(call, "kernel_shape"));
    place_windows(call, &geometry, x, true);
    axis_set taps = AXES(FIRST_SPATIAL, rank_of(x));
    tensor y = squeeze(mean(patches_of(x, &geometry, like(x, 0)), taps), taps);
    return to_layout(quantized_output(call, y, 3, 0), channels_last);
}

// Unlike Softmax, it takes the last axis by default in every opset.
static tensor lower_softmax(struct operator_call *call) {
    if (has_attribute(call, "axis")) return lower_unary(call);
    return quantized_output(call, LOWER_AS(call, "Softmax", OPSET, dequantized_input(call, 0)), 3,
                            0);
}

static tensor lower_binary(struct operator_call *call) {
    tensor y = binary(call->variant, dequantized_input(call, 0), dequantized_input(call, 3));
    return quantized_output(call, y, 6, 0);
}

static tensor lower_where(struct operator_call *call) {
    tensor y = where(input(call, 0), dequantized_input(call, 1), dequantized_input(call, 4));
    return quantized_output(call, y, 7, 1);
}

// Each piece is quantised by itself, so that the joined tensor is never stored as floats.
static tensor lower_concat(struct operator_call *call) {
    node_list pieces = {0};
    for (size_t i = 2; i < call->input_count; i += 3)
        LIST_ADD(&call->graph->arena, pieces,
                 quantized_output(call, dequantized_input(call, i), 0, i));
    return lower_as(call, "Concat", OPSET, pieces.items, pieces.count);
}

static tensor lower_conv(struct operator_call *call) {
    bool channels_last = int_attribute(call, "channels_last", 0);
    tensor inputs[9] = {from_layout(input(call, 0), channels_last)};
    for (size_t i = 1; i < LENGTH(inputs); i++) inputs[i] = optional_input(call, i);
    return to_layout(lower_as(call, "QLinearConv", OPSET, inputs, LENGTH(inputs)), channels_last);
}

static tensor lower_nhwc_max_pool(struct operator_call *call) {
    return to_layout(LOWER_AS(call, "MaxPool", OPSET, from_layout(input(call, 0), true)), true);
}

// The quantiser writes these for types that the model's own opset lacks.
static tensor lower_as_standard(struct operator_call *call) {
    return lower_as(call, call->node->op, NEWEST_OPSET, call->inputs, call->input_count);
}

#define CONTRIB .domain = CONTRIB_DOMAIN
#define WINDOWS "auto_pad kernel_shape pads strides"

OPERATOR_FAMILY(contrib_qlinear) = {
    {"QLinearAdd", lower_binary, 2, 8, 1, "", ADD, CONTRIB},
    {"QLinearMul", lower_binary, 2, 8, 1, "", MULTIPLY, CONTRIB},
    {"QLinearLeakyRelu", lower_unary, 2, 5, 1, "alpha", CONTRIB},
    {"QLinearSigmoid", lower_unary, 2, 5, 1, "", CONTRIB},
    {"QLinearSoftmax", lower_softmax, 2, 5, 1, "axis opset", CONTRIB},
    {"QLinearReduceMean", lower_unary, 2, 5, 1, "axes keepdims", CONTRIB},
    {"QLinearAveragePool", lower_average_pool, 2, 5, 1,
     WINDOWS " ceil_mode channels_last count_include_pad", CONTRIB},
    {"QLinearGlobalAveragePool", lower_unary, 2, 5, 1, "channels_last", CONTRIB},
    {"QLinearWhere", lower_where, 9, 9, 1, "", CONTRIB},
    {"QLinearConcat", lower_concat, 5, MANY, 1, "axis", CONTRIB},
    {"QLinearConv", lower_conv, 8, 9, 1, WINDOWS " channels_last dilations group", CONTRIB},
    {"NhwcMaxPool", lower_nhwc_max_pool, 1, 1, 1, WINDOWS " ceil_mode dilations", CONTRIB},
    {"QuantizeLinear", lower_as_standard, 2, 3, 1, "axis", CONTRIB},
    {"DequantizeLinear", lower_as_standard, 2, 3, 1, "axis", CONTRIB},
    {0},
};
