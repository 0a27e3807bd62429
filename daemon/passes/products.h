// Chooses a kernel for each matrix product, and brings its operands to the layout and precision
// that the kernel wants. Packing is a node like any other, so a constant is packed only once.
#pragma once

#include "daemon/graph/graph.h"
#include "daemon/passes/target.h"

// The axes of a product's operands.
enum { BATCH_AXES = 3, ROW_AXIS = 3, COLUMN_AXIS = 4 };

void choose_product_kernels(const node_list *order, const struct compile_options *options);

// The stride that steps through all of an operand's batches, if one does.
bool batch_stride(const struct layout *operand, int64_t *stride);
// Whether BLAS can take the operand as lines that run `along` one axis.
bool has_dense_lines(const struct layout *operand, int along, int across);
