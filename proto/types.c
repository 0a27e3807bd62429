#include "proto/types.h"

#include "cld.h"

static const struct {
    const char *name;
    size_t size;
} types[] = {
    [CLD_BOOL] = {"bool", 1}, [CLD_U8] = {"u8", 1},   [CLD_I8] = {"i8", 1},
    [CLD_U16] = {"u16", 2},   [CLD_I16] = {"i16", 2}, [CLD_U32] = {"u32", 4},
    [CLD_I32] = {"i32", 4},   [CLD_U64] = {"u64", 8}, [CLD_I64] = {"i64", 8},
    [CLD_BF16] = {"bf16", 2}, [CLD_F16] = {"f16", 2}, [CLD_F32] = {"f32", 4},
    [CLD_F64] = {"f64", 8},
};

size_t type_size(int32_t type) {
    return (uint32_t)type < sizeof types / sizeof *types ? types[type].size : 0;
}

const char *type_name(int32_t type) { return type_size(type) ? types[type].name : "unknown"; }

bool tensor_bytes(int32_t type, size_t rank, const int64_t *dims, size_t *bytes) {
    int64_t size = (int64_t)type_size(type);
    bool empty = false;
    if (size == 0) return false;
    for (size_t i = 0; i < rank; i++) {
        if (dims[i] < 0 || dims[i] > MAX_TENSOR_BYTES / size) return false;
        if (dims[i] == 0) empty = true;
        else size *= dims[i];
    }
    *bytes = empty ? 0 : (size_t)size;
    return true;
}
