// The safetensors format: the size of a header as a little-endian u64, the header as JSON, and then
// the elements of each tensor, with no gap.
#pragma once

#include "client/train/model.h"

#define METADATA_KEY "__metadata__"

// The format's name for a type, such as "F32".
const char *dtype_of(cld_type type);
// 0 for a type that cld lacks.
cld_type type_of_dtype(const char *dtype);

static inline size_t bytes_of(const cld_tensor *tensor) {
    return (size_t)cld_shape_count(cld_tensor_shape(tensor)) *
           cld_type_size(cld_tensor_type(tensor));
}
