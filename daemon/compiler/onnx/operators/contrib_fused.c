// ONNX Runtime's fused activations, products and convolutions. They are taken apart here, and the
// passes fuse them again in their own way.
#include <math.h>

#include "daemon/compiler/onnx/operator.h"
#include "daemon/compiler/onnx/operators/activations.h"

// The Gelu family

static tensor lower_gelu(struct operator_call *call) {
    return as_output(call, gelu(add_bias_input(call, float_input(call, 0), 1)));
}

static tensor lower_fast_gelu(struct operator_call *call) {
    return as_output(call, tanh_gelu(add_bias_input(call, float_input(call, 0), 1)));
}

static tensor lower_quick_gelu(struct operator_call *call) {
    tensor x = float_input(call, 0);
    return as_output(call, multiply(x, sigmoid(times(x, float_attribute(call, "alpha", 1.702f)))));
}

// The second half of each row gates the first.
static tensor lower_bias_split_gelu(struct operator_call *call) {
    tensor x = add_bias_input(call, float_input(call, 0), 1);
    tensor halves = split_axis(x, -1, size_of(x, -1) / 2);
    if (size_of(halves, -2) != 2) refuse(call, "the rows of %s have no halves", shape_of(x));
    return as_output(call, multiply(pick(halves, -2, 0), gelu(pick(halves, -2, 1))));
}

static tensor lower_gemm_fast_gelu(struct operator_call *call) {
    tensor y = floating(matmul(input(call, 0), input(call, 1)));
    return as_output(call, tanh_gelu(add_bias_input(call, y, 2)));
}

// Products

// `batch_transposed` says that the first axis is that of the matrices' rows.
static tensor product_operand(struct operator_call *call, size_t index, const char *transposed,
                              const char *batch_transposed) {
    tensor x = input(call, index);
    if (rank_of(x) < 2) return x;
    if (int_attribute(call, batch_transposed, 0)) x = move_axis(x, 0, -2);
    return int_attribute(call, transposed, 0) ? transpose(x) : x;
}

static tensor lower_fused_matmul(struct operator_call *call) {
    tensor a = product_operand(call, 0, "transA", "transBatchA");
    tensor b = product_operand(call, 1, "transB", "transBatchB");
    double alpha = float_attribute(call, "alpha", 1);
    if (alpha == 1) return matmul(a, b);
    return as_output(call, times(floating(matmul(a, b)), alpha));
}

// A parameter of the activation: FusedConv lists them, and FusedGemm has an attribute for each.
static double parameter(struct operator_call *call, size_t index, const char *attribute,
                        double otherwise) {
    struct floats listed = floats_attribute(call, "activation_params");
    return index < listed.count ? listed.items[index] : float_attribute(call, attribute, otherwise);
}

static double alpha_or(struct operator_call *call, double otherwise) {
    return parameter(call, 0, "activation_alpha", otherwise);
}

static double beta_or(struct operator_call *call, double otherwise) {
    return parameter(call, 1, "activation_beta", otherwise);
}

static tensor activated(struct operator_call *call, tensor x) {
    enum {
        NONE,
        RELU,
        LEAKY_RELU,
        THRESHOLDED_RELU,
        ELU,
        SELU,
        CLIP,
        SIGMOID,
        HARD_SIGMOID,
        HARD_SWISH,
        HYPERBOLIC_TANGENT,
        SCALED_TANH,
        SOFTSIGN,
        SOFTPLUS,
        PARAMETRIC_SOFTPLUS
    };
    if (!*string_attribute(call, "activation", "")) return x;
    switch (choice_attribute(call, "activation",
                             "Identity Relu LeakyRelu ThresholdedRelu Elu Selu Clip Sigmoid "
                             "HardSigmoid HardSwish Tanh ScaledTanh Softsign Softplus "
                             "ParametricSoftplus")) {
    case RELU: return relu(x);
    case LEAKY_RELU: return leaky_relu(x, alpha_or(call, 0.01f));
    case THRESHOLDED_RELU: return thresholded_relu(x, alpha_or(call, 1));
    case ELU: return elu(x, alpha_or(call, 1));
    case SELU:
        return times(elu(x, alpha_or(call, 1.67326319f)),
                     parameter(call, 1, "activation_gamma", 1.050701f));
    case CLIP:
        return clamp(x, like(x, alpha_or(call, -INFINITY)), like(x, beta_or(call, INFINITY)));
    case SIGMOID: return sigmoid(x);
    case HARD_SIGMOID: return hard_sigmoid(x, alpha_or(call, 0.2f), beta_or(call, 0.5));
    case HARD_SWISH: return multiply(x, hard_sigmoid(x, 1.0 / 6, 0.5));
    case HYPERBOLIC_TANGENT: return unary(TANH, x);
    case SCALED_TANH: return times(unary(TANH, times(x, beta_or(call, 1))), alpha_or(call, 1));
    case SOFTSIGN: return softsign(x);
    case SOFTPLUS: return softplus(x);
    case PARAMETRIC_SOFTPLUS: return times(softplus(times(x, beta_or(call, 1))), alpha_or(call, 1));
    default: return x;
    }
}

static tensor lower_fused_gemm(struct operator_call *call) {
    tensor y = lower_as(call, "Gemm", NEWEST_OPSET, call->inputs, call->input_count);
    return as_output(call, activated(call, floating(y)));
}

// The fourth input is added before the activation, as in a residual connection.
static tensor lower_fused_conv(struct operator_call *call) {
    tensor y = lower_as(call, "Conv", NEWEST_OPSET, call->inputs, call->input_count);
    return as_output(call, activated(call, add_bias_input(call, floating(y), 3)));
}

#define CONTRIB .domain = CONTRIB_DOMAIN

OPERATOR_FAMILY(contrib_fused) = {
    {"Gelu", lower_gelu, 1, 1, 1, "", CONTRIB},
    {"BiasGelu", lower_gelu, 2, 2, 1, "", CONTRIB},
    {"FastGelu", lower_fast_gelu, 1, 2, 1, "", CONTRIB},
    {"QuickGelu", lower_quick_gelu, 1, 1, 1, "alpha", CONTRIB},
    {"BiasSplitGelu", lower_bias_split_gelu, 2, 2, 1, "", CONTRIB},
    {"GemmFastGelu", lower_gemm_fast_gelu, 2, 3, 1, "", CONTRIB},
    {"FusedMatMul", lower_fused_matmul, 2, 2, 1, "alpha transA transB transBatchA transBatchB",
     CONTRIB},
    {"TransposeMatMul", lower_fused_matmul, 2, 2, 1, "alpha transA transB", CONTRIB},
    {"FusedGemm", lower_fused_gemm, 2, 3, 1,
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
     CONTRIB},
    {"FusedConv", lower_fused_conv, 2, 4, 1,
     "activation activation_params auto_pad dilations group kernel_shape pads strides", CONTRIB},
    {0},
};
