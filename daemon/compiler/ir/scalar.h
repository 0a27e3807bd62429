// Single elements on the host.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cld.h"
#include "proto/types.h"

// `real` for the floating types, and `whole` for the others. A u64 keeps its bits, and a storage
// type its code.
union scalar {
    double real;
    int64_t whole;
};

bool type_is_float(cld_type type);
// True for the storage types that hold floats, for which type_is_float is false.
bool type_is_storage_float(cld_type type);
// True for the signed integers of 8 bits or more.
bool type_is_signed(cld_type type);
// The type that arithmetic is done in: f32 for the 16-bit floats.
cld_type type_widened(cld_type type);

// Element `index` of dense, possibly unaligned data.
union scalar scalar_read(cld_type type, const void *data, int64_t index);
// Writes a value that `type` holds exactly.
void scalar_write(cld_type type, union scalar scalar, void *data, int64_t index);
// Rounds or wraps as storing in `type` would.
union scalar scalar_narrow(cld_type type, union scalar scalar);
// The same as the CAST primitive.
union scalar scalar_convert(cld_type from, cld_type to, union scalar scalar);
// The ends of a type's range: infinities for the floats.
union scalar scalar_lowest(cld_type type);
union scalar scalar_highest(cld_type type);
