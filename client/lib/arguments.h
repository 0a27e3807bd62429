// Checks and conversions for what callers pass in.
#pragma once

#include "client/common/options.h"
#include "client/lib/error.h"

// Checks that a type and shape describe a dense tensor, and gives its size. Messages begin with
// `role` and, unless it is NULL, `name`.
bool measure_tensor(const char *role, const char *name, cld_type type, cld_shape shape,
                    size_t *bytes, struct error *error);

// Copies the elements of host data, which is not empty, in row-major order.
void gather_elements(void *target, const cld_data *source);

// Whether the data is a tensor, or a part of a tensor.
static inline bool is_in_tensor(const cld_data *data) {
    return data->place == CLD_PLACE_TENSOR || data->place == CLD_PLACE_VIEW ||
           data->place == CLD_PLACE_RECTANGLE;
}
