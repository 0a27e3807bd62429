// Chooses a kernel for each matrix product, and brings its operands to the layout and precision
// that the kernel wants. Packing is a node like any other, so a constant is packed only once.
#pragma once

#include "daemon/graph/graph.h"
#include "daemon/passes/target.h"

// The axes of a product's operands.
enum { BATCH_AXES = 3, ROW_AXIS = 3, COLUMN_AXIS = 4 };
// The work-group of the kernels for few rows.
enum { VECTOR_KERNEL_ITEMS = 256 };

void choose_product_kernels(struct graph *graph, const node_list *results,
                            const struct compile_options *options);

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

static inline bool on_tensor_cores(const struct node *product) {
    return product->matmul.kernel >= MATMUL_MMA && product->matmul.kernel <= MATMUL_ATTENTION_MMA;
}
