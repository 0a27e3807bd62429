#include "daemon/compiler/templates/slabs.h"

#include "daemon/compiler/templates/block_products.h"

// Codes are decoded to f16.
bool decodes_for_tensor_cores(tensor product, const struct compile_options *options) {
    tensor blocks = blocks_of_product(product);
    if (!blocks || !suits_tensor_cores(product, options)) return false;
    return (product->type == CLD_BF16) == (blocks->blocks->format.scale_type == CLD_BF16);
}

bool has_quantized_slabs(const struct node *product) {
    return product->operands[1]->primitive == PACK_BLOCKS;
}

// A large matrix that a job reads once would only push activations and code out of the cache.
static bool streams_weights(const struct node *product, struct slab_tile tile) {
    enum { LARGE = 1 << 21 };
    struct product_sizes sizes = sizes_of(product);
    return sizes.rows <= tile.rows && sizes.columns * sizes.depth >= LARGE && !product->loop;
}

void launch_slabs(struct writer *writer, const struct node *product, struct slab_tile tile) {
    struct product_sizes sizes = sizes_of(product);
    if (has_quantized_slabs(product)) {
        int64_t passes = CEIL_DIV(sizes.rows, tile.rows) * sizes.batches;
        pass_block_format(writer, product->operands[1]);
        count_decoding(writer, passes * sizes.columns * sizes.depth);
    }
    int64_t depth = product->matmul.whole_depth ? product->matmul.whole_depth : sizes.depth;
    define_operand_type(writer, product);
    define(writer, "EVICTION",
           streams_weights(product, tile) ? "\"evict_first\"" : "\"evict_normal\"");
    define_number(writer, "WHOLE_STEPS", depth % SLAB_STEP == 0);
    define_number(writer, "ROWS", tile.rows);
    define_number(writer, "WARPS", tile.warps);
    define_number(writer, "STRIPS", tile.strips);
    define_number(writer, "COLUMNS", tile.strip_columns);
    launch_tiles(writer, sizes, tile.rows, tile.strips * tile.strip_columns,
                 (size_t)32 * tile.warps);
}
