// Activation functions, in forms that neither overflow nor cancel for large arguments.
#include "daemon/compiler/onnx/operators/activations.h"

#include <math.h>

#include "daemon/compiler/ir/custom_gradient.h"
#include "daemon/compiler/onnx/operator.h"

static tensor if_negative(tensor x, tensor instead) {
    return where(less(x, like(x, 0)), instead, x);
}

tensor relu(tensor x) { return maximum(x, like(x, 0)); }
tensor leaky_relu(tensor x, double alpha) { return if_negative(x, times(x, alpha)); }
tensor elu(tensor x, double alpha) { return if_negative(x, times(unary(EXPM1, x), alpha)); }
tensor softsign(tensor x) { return divide(x, plus(unary(ABS, x), 1)); }

tensor thresholded_relu(tensor x, double alpha) {
    return where(less(like(x, alpha), x), x, like(x, 0));
}

static void derive_sigmoid(const struct custom_gradient *custom, tensor gradient,
                           tensor *gradients) {
    tensor y = custom->result;
    gradients[0] = multiply(gradient, multiply(y, subtract(like(y, 1), y)));
}

// Where exp overflows, the quotient is 0, which is right.
tensor sigmoid(tensor x) {
    return with_custom_gradient(reciprocal(plus(unary(EXP, unary(NEGATE, x)), 1)),
                                (struct custom_gradient){derive_sigmoid, OPERANDS(x)});
}

tensor hard_sigmoid(tensor x, double alpha, double beta) {
    return clamp(plus(times(x, alpha), beta), like(x, 0), like(x, 1));
}

// Both terms of softplus below have a corner at 0 and their sum has none, so it needs a rule of its
// own.
static void derive_softplus(const struct custom_gradient *custom, tensor gradient,
                            tensor *gradients) {
    gradients[0] = multiply(gradient, sigmoid(custom->operands[0]));
}

tensor softplus(tensor x) {
    return with_custom_gradient(
        add(relu(x), unary(LOG1P, unary(EXP, unary(NEGATE, unary(ABS, x))))),
        (struct custom_gradient){derive_softplus, OPERANDS(x)});
}

static double alpha_or(struct operator_call *call, double otherwise) {
    return float_attribute(call, "alpha", otherwise);
}

static tensor lower_relu(struct operator_call *call) { return relu(input(call, 0)); }

static tensor lower_leaky_relu(struct operator_call *call) {
    return as_output(call, leaky_relu(float_input(call, 0), alpha_or(call, 0.01f)));
}

static tensor lower_thresholded_relu(struct operator_call *call) {
    return as_output(call, thresholded_relu(float_input(call, 0), alpha_or(call, 1)));
}

static tensor lower_prelu(struct operator_call *call) {
    tensor x = input(call, 0), slope = input(call, 1);
    // Before opset 7, a list of slopes has one per channel.
    if (call->opset < 7 && rank_of(slope) == 1 && rank_of(x) > 2)
        slope = unsqueeze(slope, AXES(1, rank_of(x) - 1));
    return if_negative(x, multiply(x, slope));
}

static tensor lower_shrink(struct operator_call *call) {
    tensor x = floating(input(call, 0));
    double bias = float_attribute(call, "bias", 0), lambda = float_attribute(call, "lambd", 0.5);
    tensor above = where(less(like(x, lambda), x), plus(x, -bias), like(x, 0));
    return as_output(call, where(less(x, like(x, -lambda)), plus(x, bias), above));
}

static tensor lower_elu(struct operator_call *call) {
    return as_output(call, elu(float_input(call, 0), alpha_or(call, 1)));
}

static tensor lower_selu(struct operator_call *call) {
    bool rounded = call->opset < 6;
    tensor y = elu(float_input(call, 0), alpha_or(call, rounded ? 1.6732f : 1.67326319f));
    return as_output(call, times(y, float_attribute(call, "gamma", rounded ? 1.0507f : 1.050701f)));
}

static tensor lower_celu(struct operator_call *call) {
    tensor x = float_input(call, 0);
    double alpha = alpha_or(call, 1);
    if (alpha == 0) refuse(call, "alpha is 0");
    return as_output(call, if_negative(x, times(unary(EXPM1, times(x, 1 / alpha)), alpha)));
}

static tensor lower_sigmoid(struct operator_call *call) {
    return as_output(call, sigmoid(float_input(call, 0)));
}

static tensor lower_hard_sigmoid(struct operator_call *call) {
    double beta = float_attribute(call, "beta", 0.5);
    return as_output(call, hard_sigmoid(float_input(call, 0), alpha_or(call, 0.2f), beta));
}

static tensor lower_softplus(struct operator_call *call) {
    return as_output(call, softplus(float_input(call, 0)));
}

static tensor lower_softsign(struct operator_call *call) {
    return as_output(call, softsign(float_input(call, 0)));
}

// Self-gated activations: x times a function of x

static tensor swish(struct operator_call *call) {
    tensor x = float_input(call, 0);
    return multiply(x, sigmoid(times(x, alpha_or(call, 1))));
}

static tensor lower_swish(struct operator_call *call) { return as_output(call, swish(call)); }

static tensor lower_swiglu(struct operator_call *call) {
    tensor gate = swish(call), value = float_input(call, 1);
    graph_match(call->graph, rank_of(gate), rank_of(value), "ranks differ", gate, value);
    for (int i = 0; i < rank_of(gate); i++)
        graph_match(call->graph, size_of(gate, i), size_of(value, i), "shapes differ", gate, value);
    return as_output(call, multiply(gate, value));
}

static tensor lower_hard_swish(struct operator_call *call) {
    tensor x = float_input(call, 0);
    return as_output(call, multiply(x, hard_sigmoid(x, 1.0 / 6, 0.5)));
}

static tensor lower_mish(struct operator_call *call) {
    tensor x = float_input(call, 0);
    return as_output(call, multiply(x, unary(TANH, softplus(x))));
}

tensor gelu(tensor x) { return multiply(times(x, 0.5), plus(unary(ERF, times(x, M_SQRT1_2)), 1)); }

// (1 + tanh(u)) / 2 is sigmoid(2u).
tensor tanh_gelu(tensor x) {
    tensor cubic = multiply(x, plus(times(square(x), 0.044715), 1));
    return multiply(x, sigmoid(times(cubic, 2 * sqrt(M_2_PI))));
}

static tensor lower_gelu(struct operator_call *call) {
    tensor x = float_input(call, 0);
    bool by_tanh = choice_attribute(call, "approximate", "none tanh");
    return as_output(call, by_tanh ? tanh_gelu(x) : gelu(x));
}

OPERATOR_FAMILY(activations) = {
    {"Celu", lower_celu, 1, 1, 1, "alpha"},
    {"Elu", lower_elu, 1, 1, 1, "alpha consumed_inputs"},
    {"Gelu", lower_gelu, 1, 1, 1, "approximate"},
    {"HardSigmoid", lower_hard_sigmoid, 1, 1, 1, "alpha beta consumed_inputs"},
    {"HardSwish", lower_hard_swish, 1, 1, 1, ""},
    {"LeakyRelu", lower_leaky_relu, 1, 1, 1, "alpha consumed_inputs"},
    {"Mish", lower_mish, 1, 1, 1, ""},
    {"PRelu", lower_prelu, 2, 2, 1, "consumed_inputs"},
    {"Relu", lower_relu, 1, 1, 1, "consumed_inputs"},
    {"Selu", lower_selu, 1, 1, 1, "alpha gamma consumed_inputs"},
    {"Shrink", lower_shrink, 1, 1, 1, "bias lambd"},
    {"Sigmoid", lower_sigmoid, 1, 1, 1, "consumed_inputs"},
    {"Softplus", lower_softplus, 1, 1, 1, ""},
    {"Softsign", lower_softsign, 1, 1, 1, ""},
    {"SwiGLU", lower_swiglu, 2, 2, 1, "alpha"},
    {"Swish", lower_swish, 1, 1, 1, "alpha"},
    {"ThresholdedRelu", lower_thresholded_relu, 1, 1, 1, "alpha"},
    {0},
};
