#include "daemon/compiler/passes/tiles.h"

#include <math.h>

enum { LEAST_PART = 384 }; // Of the depth, however the parts are added up.

// Large tiles move the fewest bytes, and small ones keep the whole device busy. The widest fills a
// multiprocessor alone, so nothing hides its start and its epilogue unless the product is deep.
const struct tile tiles[] = {
    {MATMUL_WGMMA, 128, 256, 4, 1, 2048, 0.7},
    {MATMUL_WGMMA, 128, 128, 3, 0, 0, 0.7},
    {MATMUL_WGMMA, 128, 64, 3, 0, 0, 1.4},
    {MATMUL_WGMMA, 64, 64, 4, 1, 0, 0.9},
    {MATMUL_WGMMA, 64, 32, 8, 1},

    {MATMUL_TILED, 128, 128, .least_waves = 1, .each = 8, .step = 8},
    {MATMUL_TILED, 128, 64, .least_waves = 2, .each = 8, .step = 16},
    {MATMUL_TILED, 64, 64, .each = 4, .step = 16},
    {MATMUL_TILED, 32, 32, .each = 4, .step = 8},
};
const int tile_count = LENGTH(tiles);

int64_t tiles_in(struct product_sizes sizes, int height, int width) {
    return sizes.batches * CEIL_DIV(sizes.rows, height) * CEIL_DIV(sizes.columns, width);
}

static bool can_take(const struct tile *tile, const struct node *product,
                     const struct target *target) {
    if (tile->kernel != product->matmul.kernel) return false;
    if (tile->kernel == MATMUL_TILED) {
        // Larger ones need up to 256 work-items, and wide elements would overflow local memory.
        return tile->height == 32 ||
               (target->max_group_size >= 256 && type_size(product->type) <= 4);
    }
    struct layout b;
    memory_of(product->operands[1], &b);
    return b.strides[COLUMN_AXIS] == 1 || tile->width >= 64;
}

bool can_run_in_parts(const struct node *product) {
    return batch_count(product) == 1 && type_size(type_widened(product->type)) >= 4;
}

// A launch to add parts up pays on tensor cores only for the very deep gradients of weights.
static bool may_split(const struct node *product) {
    return can_run_in_parts(product) &&
           (product->matmul.kernel == MATMUL_TILED || left_runs_across(product));
}

const struct tile *choose_tile(const struct node *product, const struct target *target,
                               int wanted) {
    if (wanted > 0 && wanted <= tile_count && can_take(&tiles[wanted - 1], product, target))
        return &tiles[wanted - 1];
    struct product_sizes sizes = sizes_of(product);
    enum { AMPLE_PART = 1024 };
    if (may_split(product)) sizes.batches = MAX(sizes.depth / AMPLE_PART, 1);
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

// About how long the busiest compute unit works, in the time that a tile takes for a depth of 1.
static double time_in_parts(const struct node *product, int64_t parts, int64_t span, int units) {
    const struct tile *tile = product->matmul.tile;
    // Storing a tile's sums costs this, and so does fetching them again.
    double passage = tile->kernel == MATMUL_WGMMA ? 384 : 32;
    double launch = passage * 128 * 128 / (tile->height * tile->width);
    double groups =
        (double)(parts * tiles_in(sizes_of(product), tile->height, tile->width)) / units;
    // Work-groups hide each other's waits, so a lone one is slower.
    double time = fmax(ceil(groups), 1.25) * ((double)span + passage);
    return parts == 1 ? time : time + launch + groups * passage;
}

int64_t depth_of_parts(const struct node *product, int64_t deepest, const struct target *target) {
    enum { GRAIN = 64, MOST_GROUPS_PER_UNIT = 8 };
    const struct tile *tile = product->matmul.tile;
    int units = target->compute_units;
    int64_t depth = product->matmul.depth, fewest = CEIL_DIV(depth, deepest);
    if (!can_run_in_parts(product) || (fewest == 1 && !may_split(product))) return depth;
    int64_t best = fewest == 1 ? depth : ROUND_UP(CEIL_DIV(depth, fewest), GRAIN);
    int64_t most =
        MIN(depth / LEAST_PART, (int64_t)MOST_GROUPS_PER_UNIT * units /
                                    tiles_in(sizes_of(product), tile->height, tile->width));
    double shortest = 0.95 * time_in_parts(product, fewest, best, units); // The estimate is rough.
    for (int64_t parts = fewest + 1; parts <= most; parts++) {
        int64_t span = ROUND_UP(CEIL_DIV(depth, parts), GRAIN);
        double time = time_in_parts(product, CEIL_DIV(depth, span), span, units);
        if (time < shortest) shortest = time, best = span;
    }
    return best;
}

int64_t joined_parts(const struct node *product, const struct target *target) {
    // Tensor cores finish a shallow product before its parts could be added up.
    enum { MOST_PARTS = 8, LEAST_DEPTH = 2048 };
    struct product_sizes sizes = sizes_of(product);
    // Constants are computed beside the jobs, and so may not use their counters.
    if (product->constant || sizes.batches > 1 || sizes.depth < LEAST_DEPTH) return 1;
    const struct tile *tile = product->matmul.tile;
    int64_t spare = target->compute_units / tiles_in(sizes, tile->height, tile->width);
    return MAX(MIN(MIN(spare, sizes.depth / LEAST_PART), MOST_PARTS), 1);
}

// Multiplications, or as many as take the time of passing over the largest operand.
static double library_work(struct product_sizes block, int tile) {
    enum { MULTIPLICATIONS_PER_ELEMENT = 32 };
    block = (struct product_sizes){1, ROUND_UP(block.rows, tile), ROUND_UP(block.columns, tile),
                                   ROUND_UP(block.depth, tile)};
    double m = (double)block.rows, n = (double)block.columns, k = (double)block.depth;
    return fmax(m * n * k, MULTIPLICATIONS_PER_ELEMENT * fmax(m * n, fmax(m, n) * k));
}

struct product_sizes library_block(struct product_sizes sizes, int tile,
                                   const struct target *target) {
    double work_per_unit = target->vector_bytes ? 0x1p26 : 0x1p27;
    struct product_sizes block = {1, sizes.rows, sizes.columns, sizes.depth};
    while (library_work(block, tile) > work_per_unit * target->compute_units) {
        int64_t *longest = block.rows >= block.columns ? &block.rows : &block.columns;
        if (block.depth >= *longest) longest = &block.depth;
        *longest = ROUND_UP(CEIL_DIV(*longest, 2), LIBRARY_TILE);
    }
    return block;
}
