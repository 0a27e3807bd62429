#include "daemon/compiler/templates/tiling.h"

#include <math.h>

bool can_run_in_parts(const struct node *product) {
    return batch_count(product) == 1 && type_size(type_widened(product->type)) >= 4;
}

static bool may_split(const struct node *product) {
    const struct tiling *tiling = product->matmul.kernel->tiling;
    return can_run_in_parts(product) && !tiling->estimate &&
           (!tiling->gains_from_parts || tiling->gains_from_parts(product));
}

static bool fits(const struct tiling *tiling, const struct tile *tile, const struct node *product,
                 const struct target *target) {
    return !tiling->fits || tiling->fits(tile, product, target);
}

const struct tile *quickest_tile(const struct tiling *tiling, const struct node *product,
                                 const struct target *target) {
    const struct tile *quickest = tiling->tiles;
    double least = INFINITY;
    for (const struct tile *tile = tiling->tiles; tile < tiling->tiles + tiling->tile_count;
         tile++) {
        if (!fits(tiling, tile, product, target)) continue;
        double time = tiling->estimate(tile, product, target);
        if (time < least) quickest = tile, least = time;
    }
    return quickest;
}

const struct tile *choose_tile(const struct node *product, const struct target *target,
                               const struct tile *wanted) {
    enum { AMPLE_PART = 1024 };
    const struct tiling *tiling = product->matmul.kernel->tiling;
    for (int i = 0; i < tiling->tile_count; i++)
        if (wanted == &tiling->tiles[i] && fits(tiling, wanted, product, target)) return wanted;
    if (tiling->estimate) return quickest_tile(tiling, product, target);
    struct product_sizes sizes = sizes_of(product);
    if (may_split(product)) sizes.batches = MAX(sizes.depth / AMPLE_PART, 1);
    const struct tile *smallest = NULL;
    for (int i = 0; i < tiling->tile_count; i++) {
        const struct tile *tile = &tiling->tiles[i];
        if (!fits(tiling, tile, product, target)) continue;
        double waves = (double)tiles_in(sizes, tile->height, tile->width) / target->compute_units;
        bool filled = sizes.columns > tile->width / 2 && sizes.rows > tile->height / 2;
        if (tile->least_waves == 0 ||
            (filled && waves >= tile->least_waves && sizes.depth >= tile->least_depth))
            return tiling->refine ? tiling->refine(tile, product, target) : tile;
        smallest = tile;
    }
    return smallest;
}

void charge_whole_tiles(struct writer *writer, const struct node *product) {
    const struct tile *tile = product->matmul.tile;
    struct product_sizes sizes = sizes_of(product);
    double whole = 2.0 * (double)(writer->launch.groups * tile->height * tile->width * sizes.depth);
    writer->launch.slow_flops += whole * (product->matmul.window ? 2 : 1) - flops_of(sizes);
}

// The sums of the parts should take less memory than the operands do.
int64_t shallow_depth(struct product_sizes sizes, int64_t deepest) {
    enum { SHORTEST = 512 };
    double rows = (double)sizes.rows, columns = (double)sizes.columns;
    int64_t ample = ROUND_UP((int64_t)(4 * rows * columns / (rows + columns)), SHORTEST);
    return MIN(ample, deepest);
}

// A very deep product gets shallow parts, for accuracy. 16-bit operands would gain nothing.
static int64_t deepest_part(const struct node *product) {
    enum { VERY_DEEP = 1 << 20 };
    const struct kernel_template *kernel = product->matmul.kernel;
    return product->matmul.depth >= VERY_DEEP && !kernel->on_tensor_cores
               ? shallow_depth(sizes_of(product), kernel->deepest)
               : kernel->deepest;
}

// About how long the busiest compute unit works, in units of a tile's time for a depth of 1.
static double time_in_parts(const struct node *product, int64_t parts, int64_t span, int units) {
    const struct tile *tile = product->matmul.tile;
    double store = product->matmul.kernel->tiling->store_cost;
    double launch = store * 128 * 128 / (tile->height * tile->width);
    double groups =
        (double)(parts * tiles_in(sizes_of(product), tile->height, tile->width)) / units;
    // Work-groups hide each other's waits, so a lone one is slower.
    double time = fmax(ceil(groups), 1.25) * ((double)span + store);
    return parts == 1 ? time : time + launch + groups * store;
}

int64_t depth_of_parts(const struct node *product, const struct target *target) {
    enum { GRAIN = 64, MOST_GROUPS_PER_UNIT = 8 };
    const struct tile *tile = product->matmul.tile;
    int units = target->compute_units;
    int64_t depth = product->matmul.depth, fewest = CEIL_DIV(depth, deepest_part(product));
    if (!can_run_in_parts(product) || (fewest == 1 && !may_split(product))) return depth;
    int64_t best = fewest == 1 ? depth : ROUND_UP(CEIL_DIV(depth, fewest), GRAIN);
    int64_t most =
        MIN(depth / LEAST_PART, (int64_t)MOST_GROUPS_PER_UNIT * units /
                                    tiles_in(sizes_of(product), tile->height, tile->width));
    // The estimate is rough, so more parts must win by a margin.
    double shortest = 0.95 * time_in_parts(product, fewest, best, units);
    for (int64_t parts = fewest + 1; parts <= most; parts++) {
        int64_t span = ROUND_UP(CEIL_DIV(depth, parts), GRAIN);
        double time = time_in_parts(product, CEIL_DIV(depth, span), span, units);
        if (time < shortest) shortest = time, best = span;
    }
    return best;
}

void split_depth(tensor product, int64_t span) {
    if (span >= product->matmul.depth) return;
    tensor parts = resized_product(product, 0, CEIL_DIV(product->matmul.depth, span));
    parts->matmul.whole_depth = product->matmul.depth;
    parts->matmul.depth = span;
    parts->stored = type_widened(parts->type);
    replace_node(product, sum_of_parts(parts));
}
