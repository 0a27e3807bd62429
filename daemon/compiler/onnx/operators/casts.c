// Operators that change a tensor's type, or nothing at all.
#include "daemon/compiler/onnx/operator.h"

static tensor lower_identity(struct operator_call *call) { return input(call, 0); }

static tensor convert_to(struct operator_call *call, cld_type type) {
    tensor x = input(call, 0);
    if (x->type == type || !type_is_storage(type)) return cast(x, type);
    return encode(
        decode(x), type,
        (struct encoding){.overflows = !int_attribute(call, "saturate", 1),
                          .rounding = choice_attribute(call, "round_mode", "up down nearest")});
}

static tensor lower_cast(struct operator_call *call) {
    return convert_to(call, type_attribute(call, "to", 0));
}

static tensor lower_cast_like(struct operator_call *call) {
    return convert_to(call, input(call, 1)->type);
}

// Kernels hold 16-bit floats as f32, so their bits have to be worked out. All bits here are u32.

enum {
    F16_SIGN = 0x8000,
    F16_INFINITY = 0x7c00,
    F16_SMALLEST_NORMAL = 0x0400,
    EXTRA_DIGITS = 13,        // The fraction bits that an f32 has more than an f16.
    REBIAS = (127 - 15) << 10 // Added once for a normal number, twice for infinity and NaN.
};

static tensor shifted(tensor bits, int left) {
    return binary(left < 0 ? SHIFT_RIGHT : SHIFT_LEFT, bits, like(bits, left < 0 ? -left : left));
}

static tensor masked(tensor bits, uint32_t mask) { return binary(AND, bits, like(bits, mask)); }
static tensor below(tensor bits, uint32_t bound) { return less(bits, like(bits, bound)); }

static tensor f16_from_bits(tensor bits) {
    tensor size = masked(bits, F16_SIGN - 1);
    tensor normal = where(below(size, F16_INFINITY), plus(size, REBIAS), plus(size, 2 * REBIAS));
    tensor tiny = bitcast(times(cast(size, CLD_F32), 0x1p-24), CLD_U32);
    size = where(below(size, F16_SMALLEST_NORMAL), tiny, shifted(normal, EXTRA_DIGITS));
    return bitcast(binary(OR, size, shifted(masked(bits, F16_SIGN), 16)), CLD_F32);
}

static tensor bits_of_f16(tensor x) {
    tensor bits = bitcast(x, CLD_U32), size = shifted(masked(bits, INT32_MAX), -EXTRA_DIGITS);
    tensor excess =
        where(below(size, REBIAS + F16_INFINITY), like(size, REBIAS), like(size, 2 * REBIAS));
    tensor tiny = cast(times(unary(ABS, x), 0x1p24), CLD_U32);
    size = where(below(size, REBIAS + F16_SMALLEST_NORMAL), tiny, subtract(size, excess));
    return binary(OR, size, masked(shifted(bits, -16), F16_SIGN));
}

// The bits of x, in a type that `bitcast` takes.
static tensor plain_bits(tensor x) {
    switch (x->type) {
    case CLD_F16: return cast(bits_of_f16(widen(x)), CLD_U16);
    case CLD_BF16: return cast(shifted(bitcast(widen(x), CLD_U32), -16), CLD_U16);
    case CLD_BOOL: return cast(x, CLD_U8);
    default: return x;
    }
}

static tensor lower_bit_cast(struct operator_call *call) {
    tensor x = input(call, 0);
    cld_type type = type_attribute(call, "to", 0);
    if (type_bits(type) != type_bits(x->type))
        refuse(call, "%s and %s differ in size", type_name(x->type), type_name(type));
    x = plain_bits(x);
    switch (type) {
    case CLD_F16: return cast(f16_from_bits(cast(x, CLD_U32)), type);
    case CLD_BF16: return cast(bitcast(shifted(cast(x, CLD_U32), 16), CLD_F32), type);
    case CLD_BOOL: return cast(bitcast(x, CLD_U8), type);
    default: return bitcast(x, type);
    }
}

OPERATOR_FAMILY(casts) = {
    {"BitCast", lower_bit_cast, 1, 1, 1, "to",
     .limits = "A NaN in f16 or bf16 may become another NaN."},
    {"Cast", lower_cast, 1, 1, 1, "to saturate round_mode", .limits = "From opset 6."},
    {"CastLike", lower_cast_like, 2, 2, 1, "saturate round_mode"},
    {"Identity", lower_identity, 1, 1, 1, "", .takes_containers = true},
    {0},
};
