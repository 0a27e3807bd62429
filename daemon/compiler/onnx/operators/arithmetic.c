// Elementwise arithmetic, comparisons, logic and bit operations.
#include <float.h>
#include <math.h>

#include "daemon/compiler/onnx/operator.h"

// Before opset 7, `axis` could line the second operand up with the middle of the first.
static tensor second_operand(struct operator_call *call) {
    tensor a = input(call, 0), b = input(call, 1);
    if (!int_attribute(call, "broadcast", 0) || !has_attribute(call, "axis") || count_of(b) == 1)
        return b;
    int after = rank_of(a) - axis_attribute(call, "axis", 0, rank_of(a)) - rank_of(b);
    if (after < 0) refuse(call, "%s does not fit into %s at that axis", shape_of(b), shape_of(a));
    return unsqueeze(b, AXES(rank_of(b), rank_of(b) + after));
}

// In the next five functions, the call's variant is the primitive to apply.

static tensor lower_unary(struct operator_call *call) {
    return unary(call->variant, input(call, 0));
}

static tensor lower_binary(struct operator_call *call) {
    return binary(call->variant, input(call, 0), second_operand(call));
}

static tensor lower_swapped(struct operator_call *call) {
    return binary(call->variant, second_operand(call), input(call, 0));
}

static tensor combine_inputs(struct operator_call *call) {
    tensor total = widen(input(call, 0));
    for (size_t i = 1; i < call->input_count; i++)
        total = binary(call->variant, total, widen(input(call, i)));
    return total;
}

static tensor lower_variadic(struct operator_call *call) {
    return as_output(call, combine_inputs(call));
}

static tensor lower_mean(struct operator_call *call) {
    tensor sum = combine_inputs(call);
    return as_output(call, divide(sum, like(sum, (double)call->input_count)));
}

// Until opset 13, Erf took integers too.
static tensor lower_erf(struct operator_call *call) {
    return as_output(call, unary(ERF, floating(input(call, 0))));
}

static tensor lower_reciprocal(struct operator_call *call) { return reciprocal(input(call, 0)); }

static tensor lower_sign(struct operator_call *call) {
    tensor x = input(call, 0), zero = like(x, 0);
    return where(less(zero, x), like(x, 1), where(less(x, zero), like(x, -1), x));
}

static tensor lower_mod(struct operator_call *call) {
    tensor a = input(call, 0), b = input(call, 1);
    if (int_attribute(call, "fmod", 0)) return binary(REMAINDER, a, b);
    tensor rest = modulo(a, b);
    if (!type_is_float(a->type)) return rest;
    // A remainder of zero has the sign of the divisor too.
    tensor size = unary(ABS, rest);
    return where(less(b, like(b, 0)), unary(NEGATE, size), size);
}

static double largest_finite(cld_type type) {
    switch (type) {
    case CLD_F16: return 0x1.ffcp15;
    case CLD_BF16: return 0x1.fep127;
    case CLD_F32: return FLT_MAX;
    default: return DBL_MAX;
    }
}

// A missing bound is the end of the finite numbers, or NULL for integers. A NaN bounds nothing.
// Bounds are attributes before opset 11.
static tensor clip_bound(struct operator_call *call, const char *name, size_t index, double sign) {
    tensor x = input(call, 0), bound = NULL;
    if (has_attribute(call, name)) bound = like(x, float_attribute(call, name, 0));
    else if (optional_input(call, index)) bound = reshape(input(call, index), SCALAR);
    if (!type_is_float(x->type)) return bound;
    if (!bound) return like(x, sign * largest_finite(x->type));
    return where(is_nan(bound), like(bound, sign * INFINITY), bound);
}

static tensor lower_clip(struct operator_call *call) {
    tensor x = input(call, 0);
    tensor low = clip_bound(call, "min", 1, -1), high = clip_bound(call, "max", 2, 1);
    if (low) x = maximum(x, low);
    return high ? minimum(x, high) : x;
}

// Powers

enum {
    MAX_FACTORS = 4,   // The largest known exponent that is multiplied out.
    EXPONENT_BITS = 6, // Beyond 63, every integer but -1, 0 and 1 overflows.
};

// pow(base, 0.5). Unlike the square root, it is infinity for -infinity, and 0 for -0.
static tensor power_of_a_half(tensor base) {
    tensor is_lowest = equal(base, like(base, -INFINITY));
    return unary(SQRT, where(is_lowest, like(base, INFINITY), plus(base, 0)));
}

// The small powers that models use, in forms far cheaper than pow. NULL for any other exponent.
static tensor simple_power(tensor base, double exponent) {
    bool real = type_is_float(base->type);
    if (real && exponent < 0) {
        tensor inverse = simple_power(base, -exponent);
        return inverse ? reciprocal(inverse) : NULL;
    }
    if (real && exponent == 0.5) return power_of_a_half(base);
    if (exponent < 1 || exponent > MAX_FACTORS || exponent != floor(exponent)) return NULL;
    tensor power = base;
    for (int factors = 1; factors < exponent; factors++) power = multiply(power, base);
    return power;
}

static tensor has_bit(tensor x, int bit) {
    return cast(binary(AND, x, like(x, 1 << bit)), CLD_BOOL);
}

// By repeated squaring, which is exact where floats are not.
static tensor integer_power(tensor base, tensor exponent) {
    exponent = cast(exponent, CLD_I64);
    base = where(less(exponent, like(exponent, 0)), reciprocal(base), base);
    exponent = unary(ABS, exponent);
    tensor largest =
        like(exponent, (1 << EXPONENT_BITS) - 2); // Even, so that the parity can be added.
    exponent = minimum(exponent, add(largest, binary(AND, exponent, like(exponent, 1))));
    tensor power = like(base, 1);
    for (int bit = 0; bit < EXPONENT_BITS; bit++, base = square(base))
        power = where(has_bit(exponent, bit), multiply(power, base), power);
    return power;
}

static tensor real_power(tensor base, tensor exponent) {
    base = exponent->type == CLD_F64 ? cast(base, CLD_F64) : floating(base);
    return binary(POWER, base, cast(exponent, base->type));
}

static tensor general_power(tensor base, tensor exponent) {
    if (type_is_float(base->type)) return real_power(base, exponent);
    if (!type_is_float(exponent->type)) return integer_power(base, exponent);
    // A last digit lost in pow would turn 729 into 728.
    return where(equal(exponent, unary(FLOOR, exponent)), integer_power(base, exponent),
                 cast(real_power(base, exponent), base->type));
}

static tensor lower_pow(struct operator_call *call) {
    tensor base = widen(input(call, 0)), exponent = second_operand(call), power = NULL;
    if (exponent->known && count_of(exponent) == 1)
        power = simple_power(base, host_floats(call, exponent).items[0]);
    if (!power) power = general_power(base, exponent);
    return as_output(call, broadcast(power, broadcast_shape(base, exponent)));
}

// Tests and logic

static tensor lower_is_nan(struct operator_call *call) { return is_nan(decode(input(call, 0))); }

static tensor lower_is_inf(struct operator_call *call) {
    tensor x = float_input(call, 0);
    // Nothing equals NaN.
    tensor high = like(x, int_attribute(call, "detect_positive", 1) ? INFINITY : NAN);
    tensor low = like(x, int_attribute(call, "detect_negative", 1) ? -INFINITY : NAN);
    return binary(OR, equal(x, high), equal(x, low));
}

static tensor lower_where(struct operator_call *call) {
    return where(input(call, 0), input(call, 1), input(call, 2));
}

static tensor lower_not(struct operator_call *call) { return logical_not(input(call, 0)); }

static tensor lower_bitwise_not(struct operator_call *call) {
    tensor x = input(call, 0);
    return binary(XOR, x, cast(integer(call->graph, -1), x->type));
}

static tensor lower_bit_shift(struct operator_call *call) {
    if (!has_attribute(call, "direction")) refuse(call, "attribute \"direction\" is missing");
    bool right = choice_attribute(call, "direction", "LEFT RIGHT");
    return binary(right ? SHIFT_RIGHT : SHIFT_LEFT, input(call, 0), input(call, 1));
}

#define BROADCASTING "axis broadcast"

OPERATOR_FAMILY(arithmetic) = {
    {"Abs", lower_unary, 1, 1, 1, "consumed_inputs", ABS},
    {"Acos", lower_unary, 1, 1, 1, "", ACOS},
    {"Acosh", lower_unary, 1, 1, 1, "", ACOSH},
    {"Add", lower_binary, 2, 2, 1, BROADCASTING " consumed_inputs", ADD},
    {"And", lower_binary, 2, 2, 1, BROADCASTING, AND},
    {"Asin", lower_unary, 1, 1, 1, "", ASIN},
    {"Asinh", lower_unary, 1, 1, 1, "", ASINH},
    {"Atan", lower_unary, 1, 1, 1, "", ATAN},
    {"Atanh", lower_unary, 1, 1, 1, "", ATANH},
    {"BitShift", lower_bit_shift, 2, 2, 1, "direction"},
    {"BitwiseAnd", lower_binary, 2, 2, 1, "", AND},
    {"BitwiseNot", lower_bitwise_not, 1, 1, 1, ""},
    {"BitwiseOr", lower_binary, 2, 2, 1, "", OR},
    {"BitwiseXor", lower_binary, 2, 2, 1, "", XOR},
    {"Ceil", lower_unary, 1, 1, 1, "consumed_inputs", CEIL},
    {"Clip", lower_clip, 1, 3, 1, "min max consumed_inputs"},
    {"Cos", lower_unary, 1, 1, 1, "", COS},
    {"Cosh", lower_unary, 1, 1, 1, "", COSH},
    {"Div", lower_binary, 2, 2, 1, BROADCASTING " consumed_inputs", DIVIDE},
    {"Equal", lower_binary, 2, 2, 1, BROADCASTING, EQUAL},
    {"Erf", lower_erf, 1, 1, 1, ""},
    {"Exp", lower_unary, 1, 1, 1, "consumed_inputs", EXP},
    {"Floor", lower_unary, 1, 1, 1, "consumed_inputs", FLOOR},
    {"Greater", lower_swapped, 2, 2, 1, BROADCASTING, LESS},
    {"GreaterOrEqual", lower_swapped, 2, 2, 1, "", LESS_EQUAL},
    {"IsInf", lower_is_inf, 1, 1, 1, "detect_negative detect_positive"},
    {"IsNaN", lower_is_nan, 1, 1, 1, ""},
    {"Less", lower_binary, 2, 2, 1, BROADCASTING, LESS},
    {"LessOrEqual", lower_binary, 2, 2, 1, "", LESS_EQUAL},
    {"Log", lower_unary, 1, 1, 1, "consumed_inputs", LOG},
    {"Max", lower_variadic, 1, MANY, 1, "consumed_inputs", MAXIMUM},
    {"Mean", lower_mean, 1, MANY, 1, "consumed_inputs", ADD},
    {"Min", lower_variadic, 1, MANY, 1, "consumed_inputs", MINIMUM},
    {"Mod", lower_mod, 2, 2, 1, "fmod"},
    {"Mul", lower_binary, 2, 2, 1, BROADCASTING " consumed_inputs", MULTIPLY},
    {"Neg", lower_unary, 1, 1, 1, "consumed_inputs", NEGATE},
    {"Not", lower_not, 1, 1, 1, ""},
    {"Or", lower_binary, 2, 2, 1, BROADCASTING, OR},
    {"Pow", lower_pow, 2, 2, 1, BROADCASTING},
    {"Reciprocal", lower_reciprocal, 1, 1, 1, "consumed_inputs"},
    {"Round", lower_unary, 1, 1, 1, "", ROUND},
    {"Sign", lower_sign, 1, 1, 1, ""},
    {"Sin", lower_unary, 1, 1, 1, "", SIN},
    {"Sinh", lower_unary, 1, 1, 1, "", SINH},
    {"Sqrt", lower_unary, 1, 1, 1, "consumed_inputs", SQRT},
    {"Sub", lower_binary, 2, 2, 1, BROADCASTING " consumed_inputs", SUBTRACT},
    {"Sum", lower_variadic, 1, MANY, 1, "consumed_inputs", ADD},
    {"Tan", lower_unary, 1, 1, 1, "", TAN},
    {"Tanh", lower_unary, 1, 1, 1, "consumed_inputs", TANH},
    {"Where", lower_where, 3, 3, 1, ""},
    {"Xor", lower_binary, 2, 2, 1, BROADCASTING, XOR},
    {0},
};
