#include "daemon/passes/tiles.h"

// Large tiles move the fewest bytes, and small ones keep the whole device busy. The widest fills a
// multiprocessor alone, so nothing hides its start and its epilogue unless the product is deep.
const struct tile tiles[] = {
    {MATMUL_WGMMA, 128, 256, 4, 1, 2048, 0.7},
    {MATMUL_WGMMA, 128, 128, 3, 0, 0, 0.7},
    {MATMUL_WGMMA, 128, 64, 3, 0, 0, 1.4},
    {MATMUL_WGMMA, 64, 64, 4, 1, 0, 0.9},
    {MATMUL_WGMMA, 64, 32, 8, 1},

    {MATMUL_TILED, 128, 128, .least_waves = 1},
    {MATMUL_TILED, 64, 64},
    {MATMUL_TILED, 32, 32},
};
const int tile_count = LENGTH(tiles);

int64_t tiles_in(struct product_sizes sizes, int height, int width) {
    return sizes.batches * CEIL_DIV(sizes.rows, height) * CEIL_DIV(sizes.columns, width);
}

static bool can_take(const struct tile *tile, const struct node *product,
                     const struct target *target) {
    if (tile->kernel != product->matmul.kernel) return false;
    if (tile->kernel == MATMUL_TILED) {
        // All but the smallest need 256 work-items, and wide elements would overflow local memory.
        return tile->height == 32 ||
               (target->max_group_size >= 256 && type_size(product->type) <= 4);
    }
    struct layout b;
    memory_of(product->operands[1], &b);
    return b.strides[COLUMN_AXIS] == 1 || tile->width >= 64;
}

const struct tile *choose_tile(const struct node *product, const struct target *target,
                               int wanted) {
    if (wanted > 0 && wanted <= tile_count && can_take(&tiles[wanted - 1], product, target))
        return &tiles[wanted - 1];
    struct product_sizes sizes = sizes_of(product);
    const struct tile *smallest = NULL;
    for (const struct tile *tile = tiles; tile < tiles + tile_count; tile++) {
        if (!can_take(tile, product, target)) continue;
        double waves = (double)tiles_in(sizes, tile->height, tile->width) / target->compute_units;
        bool filled = sizes.columns > tile->width / 2 && sizes.rows > tile->height / 2;
        if (tile->least_waves == 0 ||
            (filled && waves >= tile->least_waves && sizes.depth >= tile->least_depth))
            return tile;
        smallest = tile;
    }
    return smallest;
}

int64_t depth_parts(struct product_sizes sizes, const struct tile *tile,
                    const struct target *target) {
    // Tensor cores finish a shallow product before its parts could be added up.
    enum { MOST_PARTS = 8, LEAST_PART = 384, LEAST_WGMMA_DEPTH = 2048 };
    int64_t spare = target->compute_units / tiles_in(sizes, tile->height, tile->width);
    int64_t parts = MIN(MIN(spare, sizes.depth / LEAST_PART), MOST_PARTS);
    bool deep = tile->kernel != MATMUL_WGMMA || sizes.depth >= LEAST_WGMMA_DEPTH;
    return sizes.batches == 1 && deep ? MAX(parts, 1) : 1;
}
