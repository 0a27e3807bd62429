// Keeps the quantised weights of products quantised. Like all work on constants, their floats would
// be computed once and kept. Here each product gets floats of its own that are no constant: its
// template decodes them in registers, or else they last only as long as the product, in scratch.
#include "daemon/compiler/ir/blocks.h"
#include "daemon/compiler/ir/quantized.h"
#include "daemon/compiler/passes/product_walk.h"

static void find_block_matrix(tensor product) {
    tensor b = product->operands[1];
    if (!b->constant || product->matmul.window || batch_count(product) > 1 ||
        !find_quantized(b, &(struct quantized){0}))
        return;
    tensor matrix = as_block_matrix(transpose(merge_axes(b, 0, COLUMN_AXIS)));
    if (matrix) product->operands[1] = reshape(transpose(matrix), b->shape);
}

static bool keep_quantized(tensor product, const struct compile_options *options) {
    (void)options;
    if (product->constant) return false;
    find_block_matrix(product);
    bool changed = false;
    for (size_t i = 0; i < product->operand_count; i++) {
        struct layout layout;
        tensor matrix = memory_of(product->operands[i], &layout);
        if (!is_block_matrix(matrix) || !matrix->constant) continue;
        matrix = dequantize(matrix->operands[0], NULL, matrix->type);
        matrix->constant = false;
        product->operands[i] = view(matrix, layout);
        changed = true;
    }
    return changed;
}

bool keep_weights_quantized(struct compilation *compilation) {
    return rewrite_products(compilation, keep_quantized);
}
