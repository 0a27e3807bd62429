#include "daemon/compiler/ir/scalar.h"

#include <math.h>
#include <string.h>

union raw {
    uint64_t bits;
    float f32;
    double f64;
};

bool type_is_float(cld_type type) { return type_widened(type) == CLD_F32 || type == CLD_F64; }

bool type_is_storage_float(cld_type type) {
    return type_is_storage(type) && type != CLD_I4 && type != CLD_U4 && type != CLD_I2 &&
           type != CLD_U2;
}

bool type_is_signed(cld_type type) {
    return type == CLD_I8 || type == CLD_I16 || type == CLD_I32 || type == CLD_I64;
}

cld_type type_widened(cld_type type) {
    return type == CLD_F16 || type == CLD_BF16 ? CLD_F32 : type;
}

static double f16_value(uint64_t bits) {
    int exponent = (int)(bits >> 10) & 31, fraction = (int)bits & 1023;
    double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -size : size;
}

union scalar scalar_read(cld_type type, const void *data, int64_t index) {
    union raw raw = {0};
    memcpy(&raw, (const char *)data + index * type_size(type), type_size(type));
    switch (type) {
    case CLD_F16: return (union scalar){f16_value(raw.bits)};
    case CLD_BF16: raw.bits <<= 16; return (union scalar){raw.f32};
    case CLD_F32: return (union scalar){raw.f32};
    case CLD_F64: return (union scalar){raw.f64};
    default: return scalar_narrow(type, (union scalar){.whole = (int64_t)raw.bits});
    }
}

static uint64_t f16_bits(double real) {
    uint64_t sign = signbit(real) ? 0x8000 : 0;
    if (!isfinite(real)) return sign | (isnan(real) ? 0x7E00 : 0x7C00);
    int exponent = fabs(real) < 0x1p-14 ? -14 : ilogb(real);
    return sign | (((uint64_t)(exponent + 14) << 10) + (uint64_t)ldexp(fabs(real), 10 - exponent));
}

void scalar_write(cld_type type, union scalar scalar, void *data, int64_t index) {
    union raw raw = {(uint64_t)scalar.whole};
    if (type == CLD_F16) raw.bits = f16_bits(scalar.real);
    if (type == CLD_F32 || type == CLD_BF16) raw.f32 = (float)scalar.real;
    if (type == CLD_BF16) raw.bits >>= 16;
    memcpy((char *)data + index * type_size(type), &raw, type_size(type));
}

static double round_to_format(double real, int digits, int lowest_exponent, double largest) {
    if (!isfinite(real) || real == 0) return real;
    int exponent = ilogb(real) < lowest_exponent ? lowest_exponent : ilogb(real);
    double unit = ldexp(1, exponent - digits + 1), rounded = rint(real / unit) * unit;
    return fabs(rounded) > largest ? copysign(INFINITY, real) : rounded;
}

union scalar scalar_narrow(cld_type type, union scalar scalar) {
    switch (type) {
    case CLD_F16: return (union scalar){round_to_format(scalar.real, 11, -14, 0x1.ffcp15)};
    case CLD_BF16: return (union scalar){round_to_format(scalar.real, 8, -126, 0x1.fep127)};
    case CLD_F32: return (union scalar){(float)scalar.real};
    case CLD_F64: return scalar;
    case CLD_BOOL: return (union scalar){.whole = scalar.whole != 0};
    default: break;
    }
    int spare = 64 - 8 * (int)type_size(type);
    uint64_t top = (uint64_t)scalar.whole << spare;
    return (union scalar){.whole = type_is_signed(type) ? (int64_t)top >> spare
                                                        : (int64_t)(top >> spare)};
}

static double to_real(cld_type type, union scalar scalar) {
    if (type_is_float(type)) return scalar.real;
    return type == CLD_U64 ? (double)(uint64_t)scalar.whole : (double)scalar.whole;
}

// Converts to an integer that saturates, in 32 bits at least. Narrower types then wrap.
static union scalar truncate_real(cld_type type, double real) {
    if (type_size(type) < 4) type = CLD_I32;
    if (isnan(real)) return (union scalar){.whole = 0};
    if (real <= to_real(type, scalar_lowest(type))) return scalar_lowest(type);
    if (real >= to_real(type, scalar_highest(type))) return scalar_highest(type);
    return (union scalar){.whole = type == CLD_U64 ? (int64_t)(uint64_t)real : (int64_t)real};
}

union scalar scalar_convert(cld_type from, cld_type to, union scalar scalar) {
    if (type_is_float(to)) scalar.real = to_real(from, scalar);
    else if (type_is_float(from) && to == CLD_BOOL) scalar.whole = scalar.real != 0;
    else if (type_is_float(from)) scalar = truncate_real(to, scalar.real);
    return scalar_narrow(to, scalar);
}

union scalar scalar_highest(cld_type type) {
    if (type_is_float(type)) return (union scalar){INFINITY};
    if (type == CLD_BOOL) return (union scalar){.whole = 1};
    size_t spare = 64 - 8 * type_size(type) + type_is_signed(type);
    return (union scalar){.whole = (int64_t)(UINT64_MAX >> spare)};
}

union scalar scalar_lowest(cld_type type) {
    if (type_is_float(type)) return (union scalar){-INFINITY};
    return (union scalar){.whole = type_is_signed(type) ? -scalar_highest(type).whole - 1 : 0};
}
