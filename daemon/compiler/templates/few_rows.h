// What the GPU's templates for products of few rows share. Such a product is bound by reading its
// right operand, so a work-group takes one row, and its work-items share the depth.
#pragma once

#include "daemon/compiler/templates/tensor_cores.h"

enum { FEW_ROWS_GROUP_SIZE = 256 };

// Tensor cores are the faster from two rows on.
static inline bool has_few_rows(tensor product, const struct compile_options *options) {
    return size_of(product, ROW_AXIS) <= (suits_tensor_cores(product, options) ? 1 : 4);
}
