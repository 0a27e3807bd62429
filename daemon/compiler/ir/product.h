// Matrix products: MATMUL nodes, [b0,b1,b2,rows,depth] x [b0,b1,b2,depth,columns].
#pragma once

#include "daemon/compiler/ir/builder.h"

// The axes of a product and of its operands.
enum { BATCH_AXES = 3, ROW_AXIS = 3, COLUMN_AXIS = 4, PRODUCT_RANK = 5 };
enum { IMAGE_Y = 2 }; // The first spatial axis of a convolution's left operand.

// BLAS calls the last three m, n and k.
struct product_sizes {
    int64_t batches, rows, columns, depth;
};

// A PACK in triples has a line for each step of the depth. See kernels/common/triples.cl.
enum { TRIPLE_STEP = 32 };

static inline int64_t triple_line(int64_t columns) {
    return ROUND_UP(columns, 8) * 3 * TRIPLE_STEP;
}

// A paired epilogue reads the sums of two columns, this far apart in a run of twice as many.
enum { PAIR = 8 };

// The number of matrices in a product or in one of its operands.
int64_t batch_count(const struct node *x);
struct product_sizes sizes_of(const struct node *product);
double flops_of(struct product_sizes sizes);
// The number of tiles of this size that cover all the matrices of the result.
int64_t tiles_in(struct product_sizes sizes, int height, int width);
// The least power of 2 that covers the product's rows, up to `most`.
int rows_at_once(const struct node *product, int most);

enum product_form { FORM_PRODUCT, FORM_CONVOLUTION, FORM_DEPTHWISE, FORM_COUNT };

static inline enum product_form form_of(const struct node *product) {
    if (!product->matmul.window) return FORM_PRODUCT;
    return product->matmul.window->depthwise ? FORM_DEPTHWISE : FORM_CONVOLUTION;
}

static inline bool is_filter_gradient(const struct node *product) {
    return product->matmul.window && product->matmul.window->filter_gradient;
}

// An int8 product has exact i32 sums of a left operand of u8 or i8 and a right operand of i8. Only
// a pass makes one. Up to this depth the sums cannot overflow, even once zero points are taken off.
enum { DEEPEST_INT8 = 1 << 15 };

static inline bool is_int8_product(const struct node *product) {
    return product->type == CLD_I32 && product->operands[1]->type == CLD_I8;
}

// A new product like `product`, with another size along one axis. The caller makes the operands and
// the depth agree.
tensor resized_product(tensor product, int axis, int64_t size);
// An operand without the matrices that its batch repeats.
tensor distinct_matrices(tensor x);
// Repeats the matrices of x, so that it has the batches of `operand`.
tensor in_batches_of(tensor x, tensor operand);
// Adds up partial products along their first axis, in the widened type.
tensor sum_of_parts(tensor parts);
