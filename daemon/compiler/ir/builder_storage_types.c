// The builder's conversions to and from the storage types. To the passes and the kernels a code is
// a plain byte. Only the formulas here know what it means.
#include <math.h>

#include "daemon/compiler/ir/builder.h"

enum {
    F32_FRACTION_BITS = 23,
    F32_BIAS = 127,
    F32_ONE_EXPONENT = 1 << F32_FRACTION_BITS, // Also the bits of the least normal f32.
    E8M0_NAN = 0xff,
};

// A float with a sign, an exponent and a fraction.
struct minifloat {
    int fraction_bits, bias;
    int largest; // The code of the largest finite number.
    int nan;     // The code that NaN becomes, before any sign is added.
    enum {
        FINITE,        // Every code is a number.
        WITH_NAN,      // The code after the largest is NaN.
        WITH_INFINITY, // The code after the largest is infinity, and the rest are NaN.
        UNSIGNED_ZERO, // The code of -0 is NaN.
    } specials;
};

static const struct minifloat minifloats[] = {
    [CLD_F8E4M3FN] = {3, 7, 0x7e, 0x7f, WITH_NAN},
    [CLD_F8E4M3FNUZ] = {3, 8, 0x7f, 0x80, UNSIGNED_ZERO},
    [CLD_F8E5M2] = {2, 15, 0x7b, 0x7e, WITH_INFINITY},
    [CLD_F8E5M2FNUZ] = {2, 16, 0x7f, 0x80, UNSIGNED_ZERO},
    [CLD_F4E2M1] = {1, 1, 0x07, 0x08, FINITE},
    [CLD_F6E2M3] = {3, 1, 0x1f, 0x20, FINITE},
    [CLD_F6E3M2] = {2, 3, 0x1f, 0x20, FINITE},
};

static bool is_signed_integer(cld_type type) { return type == CLD_I4 || type == CLD_I2; }

static int sign_bit(cld_type type) { return 1 << (type_bits(type) - 1); }
static tensor masked(tensor x, int mask) { return binary(AND, x, like(x, mask)); }
static tensor shifted_right(tensor x, int bits) { return binary(SHIFT_RIGHT, x, like(x, bits)); }
static tensor low_bits(tensor x, cld_type type) { return masked(x, 2 * sign_bit(type) - 1); }

// Decoding

static double float_of_code(cld_type type, int code) {
    if (type == CLD_F8E8M0) return code == E8M0_NAN ? NAN : ldexp(1, code - F32_BIAS);
    const struct minifloat *format = &minifloats[type];
    if (format->specials == UNSIGNED_ZERO && code == sign_bit(type)) return NAN;
    int size = code % sign_bit(type), one = 1 << format->fraction_bits, exponent = size / one;
    double value = ldexp(size % one + (exponent ? one : 0),
                         MAX(exponent, 1) - format->bias - format->fraction_bits);
    if (size > format->largest)
        value = format->specials == WITH_INFINITY && size == format->largest + 1 ? INFINITY : NAN;
    return code & sign_bit(type) ? -value : value;
}

static tensor decode_floats(tensor codes, cld_type type) {
    if (codes->known && count_of(codes) == 1)
        return reshape(number(codes->graph, CLD_F32, float_of_code(type, (int)codes->known->whole)),
                       codes->shape);
    float values[UINT8_MAX + 1];
    int count = 2 * sign_bit(type);
    for (int code = 0; code < count; code++) values[code] = (float)float_of_code(type, code);
    return gather(literal(codes->graph, CLD_F32, SHAPE(count), values), cast(codes, CLD_I64), 0);
}

tensor decode(tensor x) {
    if (!type_is_storage(x->type)) return x;
    tensor codes = low_bits(bitcast(x, CLD_U8), x->type);
    if (type_is_storage_float(x->type)) return decode_floats(codes, x->type);
    if (!is_signed_integer(x->type)) return codes;
    tensor sign = number(x->graph, CLD_I8, sign_bit(x->type));
    return subtract(binary(XOR, cast(codes, CLD_I8), sign), sign);
}

// Encoding

// The bits of x as an f32, in a u32. An f64 is rounded to odd, after which rounding to fewer bits
// gives what rounding the f64 itself would.
static tensor f32_bits(tensor x) {
    tensor narrow = cast(x, CLD_F32), bits = bitcast(narrow, CLD_U32);
    if (x->type != CLD_F64) return bits;
    tensor back = cast(narrow, CLD_F64);
    tensor grew = cast(less(unary(ABS, x), unary(ABS, back)), CLD_U32);
    return where(equal(back, x), bits, binary(OR, subtract(bits, grew), like(bits, 1)));
}

// The code of the number nearest to `size`, the bits of an f32 with no sign. Halves go to the even
// code. The result is over the format's largest code if the number is too large.
static tensor nearest_code(tensor size, const struct minifloat *format) {
    int dropped = F32_FRACTION_BITS - format->fraction_bits;
    tensor half = plus(masked(shifted_right(size, dropped), 1), (1 << (dropped - 1)) - 1);
    tensor normal = subtract(shifted_right(add(size, half), dropped),
                             like(size, (F32_BIAS - format->bias) << format->fraction_bits));
    tensor value = bitcast(size, CLD_F32);
    tensor steps = times(value, ldexp(1, format->bias - 1 + format->fraction_bits));
    return where(less(value, like(value, ldexp(1, 1 - format->bias))),
                 cast(unary(ROUND, steps), CLD_U32), normal);
}

static tensor encode_minifloats(tensor x, cld_type type, struct encoding how) {
    const struct minifloat *format = &minifloats[type];
    tensor bits = f32_bits(x), code = nearest_code(masked(bits, INT32_MAX), format);
    code =
        minimum(code, like(code, format->largest + (how.overflows && format->specials != FINITE)));
    code = where(is_nan(x), like(code, format->nan), code);
    tensor sign = times(shifted_right(bits, 31), sign_bit(type));
    if (format->specials == UNSIGNED_ZERO) sign = where(equal(code, like(code, 0)), code, sign);
    return binary(OR, code, sign);
}

// An f8e8m0 is the exponent of an f32, except that code 0 stands for half the least normal f32.
static tensor encode_exponents(tensor x, struct encoding how) {
    static const struct {
        int carry;       // What is added to the bits before their fraction is dropped.
        int least_for_1; // The least bits that round to code 1.
    } roundings[] = {[POWER_ABOVE] = {F32_ONE_EXPONENT - 1, F32_ONE_EXPONENT / 2 + 1},
                     [POWER_BELOW] = {0, F32_ONE_EXPONENT},
                     [NEAREST_POWER] = {F32_ONE_EXPONENT / 2, F32_ONE_EXPONENT / 4 * 3}};
    tensor size = masked(f32_bits(x), INT32_MAX), nan = like(size, E8M0_NAN);
    tensor code = shifted_right(plus(size, roundings[how.rounding].carry), F32_FRACTION_BITS);
    code = where(less(size, like(size, roundings[how.rounding].least_for_1)), like(size, 0), code);
    if (how.overflows) {
        tensor most = like(size, (E8M0_NAN - 1) * F32_ONE_EXPONENT);
        return where(equal(clamp(size, like(size, 0.5 * F32_ONE_EXPONENT), most), size), code, nan);
    }
    return where(is_nan(x), nan, minimum(code, like(code, E8M0_NAN - 1)));
}

// Halves go away from zero, as in ONNX Runtime, and a number out of range keeps its low bits.
static tensor encode_integers(tensor x, cld_type type) {
    if (type_is_float(x->type)) {
        x = widen(x);
        tensor size = unary(ABS, x), whole = unary(FLOOR, size);
        whole = add(whole, cast(less_equal(like(x, 0.5), subtract(size, whole)), x->type));
        x = where(less(x, like(x, 0)), unary(NEGATE, whole), whole);
    }
    return low_bits(cast(x, CLD_U8), type);
}

tensor encode(tensor x, cld_type type, struct encoding how) {
    if (type == CLD_F8E8M0) x = encode_exponents(x, how);
    else if (type_is_storage_float(type)) x = encode_minifloats(x, type, how);
    else x = encode_integers(x, type);
    return bitcast(cast(x, CLD_U8), type);
}

// Packed codes

// Three bytes hold four 6-bit codes. Gives each three as one u32.
static tensor join_triples(tensor bytes) {
    int64_t missing = ROUND_UP(count_of(bytes), 3) - count_of(bytes);
    tensor rows = cast(split_axis(pad_axis(bytes, 0, 0, missing, like(bytes, 0)), 0, 3), CLD_U32);
    return add(pick(rows, 1, 0),
               add(times(pick(rows, 1, 1), 1 << 8), times(pick(rows, 1, 2), 1 << 16)));
}

tensor unpack_codes(tensor bytes, cld_type type, struct shape shape) {
    int bits = type_bits(type);
    if (shape_count(&shape) <= 1) return reshape(bitcast(low_bits(bytes, type), type), shape);
    tensor words = bits == 6 ? join_triples(bytes) : bytes;
    tensor places = cast(times(iota(bytes->graph, bits == 4 ? 2 : 4), bits), words->type);
    tensor codes = binary(SHIFT_RIGHT, unsqueeze(words, AXIS(1)), places);
    codes = bitcast(cast(low_bits(codes, type), CLD_U8), type);
    return reshape(slice(flatten(codes), 0, 0, shape_count(&shape), 1), shape);
}
