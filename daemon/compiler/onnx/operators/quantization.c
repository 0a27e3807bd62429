// Linear quantisation, where an integer q stands for (q - zero point) * scale.
#include "daemon/compiler/onnx/operators/quantization.h"

#include <inttypes.h>

#include "daemon/compiler/ir/channels.h"
#include "daemon/compiler/onnx/operators/geometry.h"

#define TINY_SCALE 0x1p-60
// Adding this rounds a small f32, and leaves the integer in its low bits. A GPU rounds and converts
// floats at an eighth of the rate at which it adds them.
#define ROUNDER 0x1.8p23

tensor saturate(tensor x, cld_type type) {
    if (type_is_float(type) || type_is_storage_float(type)) return cast(x, type);
    if (type_is_storage(type)) {
        int count = 1 << type_bits(type), least = type == CLD_I4 || type == CLD_I2 ? -count / 2 : 0;
        x = clamp(unary(ROUND, x), like(x, least), like(x, least + count - 1));
        return cast(cast(x, CLD_I8), type);
    }
    tensor low = cast(scalar(x->graph, type, scalar_lowest(type)), x->type);
    tensor high = cast(scalar(x->graph, type, scalar_highest(type)), x->type);
    return cast(clamp(unary(ROUND, x), low, high), type);
}

static void check_quantized(struct operator_call *call, cld_type type, tensor zero_point) {
    if (type_is_float(type) || type == CLD_BOOL || type_size(type) > sizeof(int32_t))
        refuse(call, "%s is not a quantised type", type_name(type));
    if (zero_point && zero_point->type != type)
        refuse(call, "the zero point is %s, not %s", type_name(zero_point->type), type_name(type));
}

// Dividing takes a GPU a dozen instructions and a branch. One correction of x * (1 / scale) gives
// the same quotient, unless something overflows or underflows (Markstein's method).
static tensor quotient_by_inverse(tensor x, tensor scale) {
    tensor inverse = reciprocal(scale), estimate = multiply(x, inverse);
    return ternary(FMA, ternary(FMA, estimate, unary(NEGATE, scale), x), inverse, estimate);
}

// x / scale, within the given bounds.
static tensor bounded_quotient(tensor x, tensor scale, tensor low, tensor high) {
    const union scalar *known = scalar_of(scale);
    if (x->type != CLD_F32 || !known || !(known->real > TINY_SCALE && known->real < 1 / TINY_SCALE))
        return ternary(CLAMP, widen(divide(x, scale)), low, high);
    scale = without_repeats(scale);
    x = ternary(CLAMP, x, multiply(low, scale), multiply(high, scale));
    return known->real == 1 ? x : quotient_by_inverse(x, scale);
}

// As nearest_codes, in a third of the instructions. A value that lies half-way between two codes,
// or within f32's rounding of that, may get either. Rounding it to f16 would move it much further.
static tensor coarse_codes(tensor x, tensor scale, tensor zero_point) {
    cld_type type = zero_point->type;
    tensor rounded = ternary(FMA, x, reciprocal(without_repeats(scale)),
                             plus(cast(without_repeats(zero_point), CLD_F32), ROUNDER));
    rounded = ternary(CLAMP, rounded, like(x, ROUNDER + (double)scalar_lowest(type).whole),
                      like(x, ROUNDER + (double)scalar_highest(type).whole));
    return cast(bitcast(rounded, CLD_I32), type);
}

static bool may_be_coarse(tensor x, cld_type type) {
    return x->graph->quantizes_coarsely && !x->constant && count_of(x) > 1 && x->type == CLD_F32 &&
           is_int8(type);
}

// The zero point is added after the rounding, since an odd one would change where halves go. NaN
// gets the lowest code, as in ONNX Runtime.
tensor nearest_codes(tensor x, tensor scale, tensor zero_point) {
    cld_type type = zero_point->type, wide = type_widened(x->type);
    if (may_be_coarse(x, type)) return coarse_codes(x, scale, zero_point);
    if (wide != CLD_F32 || type_is_storage(type) || type_size(type) > sizeof(int16_t))
        return saturate(add(unary(ROUND, widen(divide(x, scale))), cast(zero_point, wide)), type);
    zero_point = without_repeats(zero_point);
    tensor shift = cast(zero_point, CLD_F32);
    tensor low = subtract(like(shift, (double)scalar_lowest(type).whole), shift);
    tensor high = subtract(like(shift, (double)scalar_highest(type).whole), shift);
    tensor rounded = plus(bounded_quotient(x, scale, low, high), ROUNDER);
    return cast(add(bitcast(rounded, CLD_I32), cast(zero_point, CLD_I32)), type);
}

static tensor quantize(struct operator_call *call, tensor x, tensor scale, tensor zero_point) {
    check_quantized(call, zero_point->type, NULL);
    if (!type_is_storage_float(zero_point->type)) return nearest_codes(x, scale, zero_point);
    tensor steps = widen(divide(x, scale));
    return encode(add(steps, cast(zero_point, steps->type)), zero_point->type,
                  (struct encoding){.overflows = !int_attribute(call, "saturate", 1)});
}

// Marks as recomputed the elementwise nodes that x is made of, from the node `first` on.
static tensor recomputed_since(tensor x, uint32_t first) {
    if (x->id < first || x->primitive > VIEW) return x;
    for (size_t i = 0; i < x->operand_count; i++) recomputed_since(x->operands[i], first);
    x->is_recomputed = is_elementwise(x->primitive);
    return x;
}

// q - zero point, as i32, or as f32 if q holds floats. The zero point may be NULL.
static tensor centered(struct operator_call *call, tensor q, tensor zero_point) {
    check_quantized(call, q->type, zero_point);
    q = cast(q, type_is_storage_float(q->type) ? CLD_F32 : CLD_I32);
    return zero_point ? subtract(q, broadcast(cast(zero_point, q->type), q->shape)) : q;
}

static tensor along_blocks(struct operator_call *call, tensor values, tensor x, int axis,
                           int64_t block) {
    graph_match(call->graph, rank_of(x), rank_of(values), "ranks differ", x, values);
    int64_t size = size_of(x, axis);
    graph_match(call->graph, size / block + (size % block != 0), size_of(values, axis),
                "there is not one value per block", x, values);
    tensor blocks = divide(iota(call->graph, size), integer(call->graph, block));
    return broadcast(gather(values, blocks, axis), x->shape);
}

// A scale or zero point that is given per tensor, per axis or per block, spread over input 0.
static tensor spread_input(struct operator_call *call, size_t index) {
    tensor x = input(call, 0), values = optional_input(call, index);
    int64_t block = int_attribute(call, "block_size", 0);
    if (block < 0) refuse(call, "block_size is %" PRId64, block);
    if (!values) return NULL;
    if (count_of(values) == 1) return reshape(values, SCALAR);
    int axis = axis_attribute(call, "axis", rank_of(x) > 1, rank_of(x));
    return block ? along_blocks(call, values, x, axis, block) : along_axis(values, x, axis);
}

// A type attribute in which 0 asks for the default.
static cld_type chosen_type(struct operator_call *call, const char *name, cld_type otherwise) {
    return int_attribute(call, name, 0) ? type_attribute(call, name, otherwise) : otherwise;
}

static tensor lower_quantize(struct operator_call *call) {
    tensor scale = spread_input(call, 1), zero_point = spread_input(call, 2);
    cld_type type = chosen_type(call, "output_dtype", zero_point ? zero_point->type : CLD_U8);
    check_quantized(call, type, zero_point);
    cld_type precision = chosen_type(call, "precision", scale->type);
    if (!type_is_float(precision)) precision = CLD_F32;
    return quantize(call, cast(input(call, 0), precision), cast(scale, precision),
                    zero_point ? zero_point : number(call->graph, type, 0));
}

static tensor lower_dequantize(struct operator_call *call) {
    tensor scale = spread_input(call, 1);
    cld_type type = chosen_type(call, "output_dtype", scale->type), wide = type_widened(type);
    if (!type_is_float(type)) refuse(call, "the result cannot be %s", type_name(type));
    tensor zero_point = spread_input(call, 2);
    uint32_t first = call->graph->node_count;
    tensor steps = centered(call, input(call, 0), zero_point);
    return recomputed_since(cast(multiply(cast(steps, wide), cast(scale, wide)), type), first);
}

static tensor extreme(enum primitive combine, tensor x) {
    return binary(combine, reshape(reduce(combine, x, AXIS(0)), SCALAR), like(x, 0));
}

// A transposed x, such as attention's result, is stored in order, as its codes will be.
static tensor in_order(tensor x) {
    tensor memory = x;
    while (memory->primitive == VIEW) memory = memory->operands[0];
    bool is_transposed = under_reshapes(x) != memory && count_of(memory) == count_of(x);
    return is_transposed && !is_leaf(memory->primitive) && !runs_along_channels(x) ? unary(COPY, x)
                                                                                   : x;
}

// The scale and the zero point are recomputed, since a few operations on scalars cost their readers
// less than a launch would.
struct quantized dynamically_quantized(tensor x) {
    x = in_order(cast(x, CLD_F32));
    tensor all = flatten(x);
    uint32_t first = x->graph->node_count;
    tensor low = extreme(MINIMUM, all), high = extreme(MAXIMUM, all), one = like(x, 1);
    tensor scale = where(equal(low, high), one, divide(subtract(high, low), like(x, UINT8_MAX)));
    tensor zero_point = recomputed_since(
        nearest_codes(unary(NEGATE, low), scale, number(x->graph, CLD_U8, 0)), first);
    if (may_be_coarse(x, CLD_U8))
        return (struct quantized){coarse_codes(x, scale, zero_point), zero_point, scale};
    tensor boost = where(less(scale, like(x, TINY_SCALE)), like(x, 1 / TINY_SCALE), one);
    tensor steps = quotient_by_inverse(multiply(x, boost), multiply(scale, boost));
    return (struct quantized){nearest_codes(steps, one, zero_point), zero_point, scale};
}

static tensor lower_dynamic_quantize(struct operator_call *call) {
    struct quantized x = dynamically_quantized(input(call, 0));
    set_output(call, 1, x.scale);
    set_output(call, 2, x.zero_point);
    return x.codes;
}

// Shapes a scale or zero point of a product's left operand, where a vector has one value per row.
static tensor per_row(tensor values) {
    if (!values) return NULL;
    if (count_of(values) == 1) return reshape(values, SCALAR);
    return rank_of(values) == 1 ? unsqueeze(values, AXIS(1)) : values;
}

static tensor per_column(tensor values) {
    return values && count_of(values) == 1 ? reshape(values, SCALAR) : values;
}

static tensor per_tensor(tensor value) { return value ? reshape(value, SCALAR) : NULL; }

// Converts the i32 sums of a QLinear operator to the scale and zero point of its result.
static tensor requantize(struct operator_call *call, tensor sums, tensor first_scale,
                         tensor second_scale) {
    tensor scale = multiply(cast(first_scale, CLD_F32), cast(second_scale, CLD_F32));
    tensor factor = divide(scale, cast(per_tensor(input(call, 6)), CLD_F32));
    return quantize(call, multiply(cast(sums, CLD_F32), broadcast(factor, sums->shape)),
                    like(factor, 1), per_tensor(input(call, 7)));
}

static tensor lower_matmul_integer(struct operator_call *call) {
    return matmul(centered(call, input(call, 0), per_row(optional_input(call, 2))),
                  centered(call, input(call, 1), per_column(optional_input(call, 3))));
}

static tensor lower_qlinear_matmul(struct operator_call *call) {
    tensor a = centered(call, input(call, 0), per_row(input(call, 2)));
    tensor b = centered(call, input(call, 3), per_column(input(call, 5)));
    tensor sums = a->type == b->type ? matmul(a, b) : matmul(cast(a, CLD_F32), cast(b, CLD_F32));
    return requantize(call, sums, per_row(input(call, 1)), per_column(input(call, 4)));
}

// The image is centred before it is padded, so the padding stands for a real 0.
static tensor integer_convolution(struct operator_call *call, tensor weights, tensor x_zero,
                                  tensor weights_zero) {
    tensor x = centered(call, image_input(call, 0), per_tensor(x_zero));
    struct geometry geometry = convolution_geometry(call, x, weights);
    weights = centered(call, weights, weights_zero ? along_axis(weights_zero, weights, 0) : NULL);
    return convolve(x, weights, &geometry, int_attribute(call, "group", 1));
}

static tensor lower_conv_integer(struct operator_call *call) {
    return integer_convolution(call, input(call, 1), optional_input(call, 2),
                               optional_input(call, 3));
}

static tensor lower_qlinear_conv(struct operator_call *call) {
    tensor sums = integer_convolution(call, input(call, 3), input(call, 2), input(call, 5));
    return requantize(call, add_channel_bias(call, sums, 8), per_tensor(input(call, 1)),
                      along_axis(input(call, 4), sums, 1));
}

#define CONVOLUTION "auto_pad dilations group kernel_shape pads strides"

OPERATOR_FAMILY(quantization) = {
    {"QuantizeLinear", lower_quantize, 2, 3, 1, "axis block_size output_dtype precision saturate"},
    {"DequantizeLinear", lower_dequantize, 2, 3, 1, "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", lower_dynamic_quantize, 1, 1, 3, ""},
    {"MatMulInteger", lower_matmul_integer, 2, 4, 1, ""},
    {"QLinearMatMul", lower_qlinear_matmul, 8, 8, 1, ""},
    {"ConvInteger", lower_conv_integer, 2, 4, 1, CONVOLUTION},
    {"QLinearConv", lower_qlinear_conv, 8, 9, 1, CONVOLUTION},
    {0},
};
