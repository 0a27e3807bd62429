#include "proto/types.h"

#include "cld.h"

static const struct {
    const char *name;
    int bits;
} types[] = {
    [CLD_BOOL] = {"bool", 8},
    [CLD_U8] = {"u8", 8},
    [CLD_I8] = {"i8", 8},
    [CLD_U16] = {"u16", 16},
    [CLD_I16] = {"i16", 16},
    [CLD_U32] = {"u32", 32},
    [CLD_I32] = {"i32", 32},
    [CLD_U64] = {"u64", 64},
    [CLD_I64] = {"i64", 64},
    [CLD_BF16] = {"bf16", 16},
    [CLD_F16] = {"f16", 16},
    [CLD_F32] = {"f32", 32},
    [CLD_F64] = {"f64", 64},
    [CLD_F8E4M3FN] = {"f8e4m3fn", 8},
    [CLD_F8E4M3FNUZ] = {"f8e4m3fnuz", 8},
    [CLD_F8E5M2] = {"f8e5m2", 8},
    [CLD_F8E5M2FNUZ] = {"f8e5m2fnuz", 8},
    [CLD_U4] = {"u4", 4},
    [CLD_I4] = {"i4", 4},
    [CLD_F4E2M1] = {"f4e2m1", 4},
    [CLD_F8E8M0] = {"f8e8m0", 8},
    [CLD_U2] = {"u2", 2},
    [CLD_I2] = {"i2", 2},
    [CLD_F6E2M3] = {"f6e2m3", 6},
    [CLD_F6E3M2] = {"f6e3m2", 6},
};

int type_bits(int32_t type) {
    return (uint32_t)type < sizeof types / sizeof *types ? types[type].bits : 0;
}

size_t type_size(int32_t type) { return (size_t)(type_bits(type) + 7) / 8; }

const char *type_name(int32_t type) { return type_size(type) ? types[type].name : "unknown"; }

bool type_is_storage(int32_t type) { return type >= CLD_F8E4M3FN && type <= CLD_F6E3M2; }

size_t packed_bytes(int32_t type, size_t dense_bytes) {
    return type_bits(type) < 8 ? (dense_bytes * (size_t)type_bits(type) + 7) / 8 : dense_bytes;
}

bool tensor_bytes(int32_t type, size_t rank, const int64_t *dims, size_t *bytes) {
    int64_t size = (int64_t)type_size(type);
    bool empty = false;
    if (size == 0) return false;
    for (size_t i = 0; i < rank; i++) {
        empty |= dims[i] == 0;
        if (dims[i] < 0 || __builtin_mul_overflow(size, dims[i] ? dims[i] : 1, &size) ||
            size > MAX_TENSOR_BYTES)
            return false;
    }
    *bytes = empty ? 0 : (size_t)size;
    return true;
}
