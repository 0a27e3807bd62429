#include "daemon/compiler/templates/slabs.h"

#include "daemon/compiler/templates/block_products.h"

// Codes are decoded to f16.
bool decodes_for_tensor_cores(tensor product, const struct compile_options *options) {
    tensor blocks = blocks_of_product(product);
    if (!blocks || !suits_tensor_cores(product, options)) return false;
    return (product->type == CLD_BF16) == (blocks->blocks->format.scale_type == CLD_BF16);
}

static bool is_quantized(const struct node *product) {
    return product->operands[1]->primitive == PACK_BLOCKS;
}

int slab_columns(const struct node *product) {
    return is_quantized(product) ? PANEL_LINES : PLAIN_SLAB_COLUMNS;
}

void launch_slabs(struct writer *writer, const struct node *product, int height, int width,
                  int warps) {
    struct product_sizes sizes = sizes_of(product);
    if (is_quantized(product)) {
        pass_block_format(writer, product->operands[1]);
        count_decoding(writer,
                       CEIL_DIV(sizes.rows, height) * sizes.batches * sizes.columns * sizes.depth);
    }
    int64_t depth = product->matmul.whole_depth ? product->matmul.whole_depth : sizes.depth;
    define_operand_type(writer, product);
    define_number(writer, "WHOLE_STEPS", depth % SLAB_STEP == 0);
    define_number(writer, "ROWS", height);
    define_number(writer, "COLUMNS", slab_columns(product));
    define_number(writer, "WARPS", warps);
    launch_tiles(writer, sizes, height, width, (size_t)32 * warps);
}
