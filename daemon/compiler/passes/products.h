// Chooses a kernel for each matrix product, and brings its operands to the layout and precision
// that the kernel wants. Packing is a node like any other, so a constant is packed only once.
#pragma once

#include "daemon/compiler/codegen/target.h"
#include "daemon/compiler/ir/graph.h"

// The axes of a product's operands.
enum { BATCH_AXES = 3, ROW_AXIS = 3, COLUMN_AXIS = 4 };
// The work-group of the kernels for few rows.
enum { VECTOR_KERNEL_ITEMS = 256 };

int64_t batch_count(const struct node *x);
struct product_sizes sizes_of(const struct node *product);
double flops_of(struct product_sizes sizes);
static inline bool clblast_takes(cld_type type) { return type == CLD_F32 || type == CLD_F64; }
// The stride that steps through all of an operand's batches, if one does.
bool batch_stride(const struct layout *operand, int64_t *stride);
// Whether BLAS can take the operand as lines that run `along` one axis.
bool has_dense_lines(const struct layout *operand, int along, int across);
// Whether every run of `count` elements `along` one axis is whole, dense and aligned to its size.
bool is_aligned(const struct layout *operand, int along, int64_t count);
// An image with dense, aligned channels, and zeros added to make whole runs. Maybe itself.
struct node *with_aligned_channels(struct node *image, int64_t run);
// A new product like this one, with another size along one axis. The caller makes the rest agree.
struct node *resized_product(struct node *product, int axis, int64_t size);
// Adds up the first axis, in the widened type.
struct node *sum_of_parts(struct node *parts);
// Whether a kernel for tensor cores finds the left operand's memory running across the depth.
bool left_runs_across(const struct node *product);

static inline bool is_filter_gradient(const struct node *product) {
    return product->matmul.window && product->matmul.window->filter_gradient;
}

static inline bool on_tensor_cores(const struct node *product) {
    return product->matmul.kernel >= MATMUL_MMA && product->matmul.kernel <= MATMUL_ATTENTION_MMA;
}
