#include "daemon/compiler/templates/block_products.h"

#include "daemon/compiler/templates/packing.h"

bool has_block_weights(tensor product, int64_t deepest) {
    return product->matmul.depth <= deepest && blocks_of_product(product);
}

void arrange_blocks(tensor product, const struct compile_options *options) {
    if (is_cpu(options->target)) product->operands[0] = widen(product->operands[0]);
    product->operands[0] = with_aligned_channels(product->operands[0], RUN_LENGTH);
    product->operands[1] = blocks_of_product(product);
}

// Codes of 5 bits straddle words, and so take every path of the decoders.
tensor times_blocks(struct graph *graph, cld_type type, int64_t rows) {
    enum { LINES = 40, BLOCK = 64, BLOCKS = 18, DEPTH = BLOCKS * BLOCK - RUN_LENGTH, BITS = 5 };
    uint8_t *codes = ARENA_NEW(&graph->arena, uint8_t, (size_t)LINES * DEPTH);
    float scales[LINES * BLOCKS];
    for (uint32_t i = 0; i < LINES * DEPTH; i++) codes[i] = i * i * 2654435761U >> (32 - BITS);
    for (size_t i = 0; i < LENGTH(scales); i++) scales[i] = (float)(1 + i % 7) / 64;
    tensor matrix =
        scaled_matrix(literal(graph, CLD_U8, SHAPE(LINES, DEPTH), codes),
                      literal(graph, CLD_F32, SHAPE(LINES, BLOCKS), scales),
                      literal(graph, CLD_U8, SHAPE(LINES, BLOCKS), codes),
                      (struct block_format){BITS, BLOCK, .permits_rounding = true}, type);
    tensor x = graph_input(graph, graph->node_count, type, SHAPE(rows, DEPTH));
    return widen(matmul(x, transpose(matrix)));
}
