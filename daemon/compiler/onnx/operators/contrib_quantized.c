// ONNX Runtime's products of 8-bit operands whose results are scaled as floats. Each is written as
// a product of dequantised operands, which the pass int8-products then computes in integers.
#include "daemon/compiler/onnx/operators/contrib_quantized.h"

#include "daemon/compiler/onnx/operators/quantization.h"

static void expect_integers(tensor q, tensor zero_point) {
    if (type_is_float(q->type) || q->type == CLD_BOOL)
        graph_refute(q->graph, "%s is not a quantised type", type_name(q->type));
    if (zero_point && zero_point->type != q->type)
        graph_refute(q->graph, "the zero point is %s, not %s", type_name(zero_point->type),
                     type_name(q->type));
}

static tensor spread(tensor values, tensor x) {
    if (count_of(values) == 1) values = reshape(values, SCALAR);
    return broadcast(cast(values, CLD_F32), x->shape);
}

tensor dequantized(tensor q, tensor scale, tensor zero_point) {
    expect_integers(q, zero_point);
    tensor steps = cast(q, CLD_F32);
    if (zero_point) steps = subtract(steps, spread(zero_point, q));
    return multiply(steps, spread(scale, q));
}

static tensor single(tensor value) { return value ? reshape(value, SCALAR) : NULL; }

tensor dequantized_input(struct operator_call *call, size_t index) {
    return dequantized(input(call, index), single(input(call, index + 1)),
                       single(optional_input(call, index + 2)));
}

tensor quantized(tensor x, tensor scale, tensor zero_point, cld_type type) {
    if (!zero_point) zero_point = number(x->graph, type, 0);
    expect_integers(zero_point, NULL);
    return nearest_codes(x, cast(single(scale), x->type), single(zero_point));
}

tensor rounded_dynamically(tensor x) {
    struct quantized rounded = dynamically_quantized(x);
    return dequantized(rounded.codes, rounded.scale, rounded.zero_point);
}

static tensor lower_dynamic_quantize_matmul(struct operator_call *call) {
    tensor b = dequantized(input(call, 1), input(call, 2), optional_input(call, 3));
    tensor y = matmul(rounded_dynamically(float_input(call, 0)), b);
    return as_output(call, add_bias_input(call, y, 4));
}

// The optimiser writes the two scales in either order. A scale for each column belongs to the right
// operand, and so does a constant one, which lets the weights be dequantised once.
static tensor lower_matmul_integer_to_float(struct operator_call *call) {
    tensor scales[] = {input(call, 2), input(call, 3)};
    bool is_per_column = rank_of(scales[0]) && size_of(scales[0], -1) > 1;
    bool swapped = count_of(scales[1]) == 1 &&
                   (is_per_column || (scales[0]->constant && count_of(scales[0]) == 1));
    tensor y = matmul(dequantized(input(call, 0), scales[swapped], single(optional_input(call, 4))),
                      dequantized(input(call, 1), scales[!swapped], optional_input(call, 5)));
    return cast(add_bias_input(call, y, 6), input(call, 2)->type);
}

static tensor transposed_if(struct operator_call *call, const char *attribute, tensor x) {
    return int_attribute(call, attribute, 0) ? transpose(x) : x;
}

// C counts in the product of the two scales.
static tensor lower_qgemm(struct operator_call *call) {
    ranked_input(call, 0, 2);
    tensor a = transposed_if(call, "transA", dequantized_input(call, 0));
    tensor b = transposed_if(call, "transB", ranked_input(call, 3, 2)), scale = input(call, 4);
    tensor y = matmul(a, dequantized(b, scale, optional_input(call, 5)));
    if (optional_input(call, 6))
        y = add(y, dequantized(broadcast(input(call, 6), y->shape),
                               multiply(single(input(call, 1)), scale), NULL));
    y = times(y, float_attribute(call, "alpha", 1));
    if (!optional_input(call, 7)) return y;
    return quantized(y, input(call, 7), optional_input(call, 8), input(call, 0)->type);
}

// LSTM's weights, from a quantised input [directions, columns, gates * size]. Its scales and zero
// points, at `parameters`, are for each direction or for each direction and row.
static tensor recurrent_weights(struct operator_call *call, size_t index, size_t parameters) {
    tensor q = ranked_input(call, index, 3), values[2];
    for (size_t i = 0; i < LENGTH(values); i++) {
        tensor given = input(call, parameters + i);
        values[i] = unsqueeze(given, rank_of(given) == 1 ? AXES(1, 3) : AXIS(1));
    }
    return transpose(dequantized(q, values[0], values[1]));
}

// ONNX Runtime also quantises the hidden state at each step. Here the state keeps its accuracy, and
// the layer runs as any other LSTM does.
static tensor lower_dynamic_quantize_lstm(struct operator_call *call) {
    tensor inputs[8] = {rounded_dynamically(float_input(call, 0)), recurrent_weights(call, 1, 8),
                        recurrent_weights(call, 2, 10)};
    for (size_t i = 3; i < LENGTH(inputs); i++) inputs[i] = optional_input(call, i);
    return lower_as(call, "LSTM", NEWEST_OPSET, inputs, LENGTH(inputs));
}

OPERATOR_FAMILY(contrib_quantized) = {
    {"DynamicQuantizeMatMul", lower_dynamic_quantize_matmul, 3, 5, 1, "", .domain = CONTRIB_DOMAIN},
    {"MatMulIntegerToFloat", lower_matmul_integer_to_float, 4, 7, 1, "", .domain = CONTRIB_DOMAIN},
    {"QGemm", lower_qgemm, 5, 9, 1, "alpha transA transB", .domain = CONTRIB_DOMAIN},
    {"DynamicQuantizeLSTM", lower_dynamic_quantize_lstm, 3, 12, 3,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget",
     .limits = "The hidden state is not quantised.", .domain = CONTRIB_DOMAIN},
    {0},
};
