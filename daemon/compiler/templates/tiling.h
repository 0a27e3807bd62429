// For templates that come in several sizes of tile: which tile a product gets if the tuner has not
// chosen one, and into how many parts its depth is cut (split-K).
#pragma once

#include "daemon/compiler/templates/template.h"

// The least depth of a part that pays for adding the parts up.
enum { LEAST_PART = 384 };

// The part of a result that one work-group computes.
struct tile {
    int height, width;
    int parameters[4]; // The template's own.
    // To be the default, it needs this many tiles for each compute unit, and this depth.
    double least_waves;
    int least_depth;
};

// A template with a tiling also takes a product's depth in parts (see IN_PARTS in
// product_launch.c), unless it has an estimate and matches no product beyond its deepest.
struct tiling {
    // Largest first. Large tiles move the fewest bytes, and small ones keep the whole device busy.
    const struct tile *tiles;
    int tile_count;
    // Whether the tile can serve the product, whose operands are arranged. At least one must.
    // NULL: always.
    bool (*fits)(const struct tile *tile, const struct node *product, const struct target *target);
    // The time that a tile takes over a product, in any unit. The least then decides, in place of
    // the tuner, whose rounded sizes hide how the tiles divide among the compute units. The depth
    // is not cut into parts. May be NULL.
    double (*estimate)(const struct tile *tile, const struct node *product,
                       const struct target *target);

    // May put a better tile in the place of the default. May be NULL.
    const struct tile *(*refine)(const struct tile *usual, const struct node *product,
                                 const struct target *target);

    // Whether a further launch, to add parts up, can pay for itself by keeping the device busy.
    // NULL: always.
    bool (*gains_from_parts)(const struct node *product);
    // Storing a tile's sums takes as long as multiplying this much depth, and so does loading them.
    double store_cost;

    // How the tuner times it.
    cld_type trial_type;         // Of the operands. 0: the product's own.
    bool trial_transposes_right; // The right operand lies as [columns, depth].
    bool rivals_clblast;         // CLBlast is timed too.
    // So are the tiles of this template, which serves only where one of them wins. May be NULL.
    const struct kernel_template *challenger;
};

// The tile for a product that has its template: `wanted` if it is one of the template's and fits,
// else the default.
const struct tile *choose_tile(const struct node *product, const struct target *target,
                               const struct tile *wanted);

// The tile of the least estimate, among those that fit. The first tile if none has a finite one.
const struct tile *quickest_tile(const struct tiling *tiling, const struct node *product,
                                 const struct target *target);

static inline double least_estimate(const struct tiling *tiling, const struct node *product,
                                    const struct target *target) {
    return tiling->estimate(quickest_tile(tiling, product, target), product, target);
}

// Whether a work-item can keep so many sums in registers, beside its operands.
static inline bool has_registers_for(const struct target *target, int sums) {
    return sums <= 32 || !target->has_few_registers;
}

// After launch_tiles: adds to the launch's cost that a tile takes as long however empty it is, and
// longer if it gathers windows.
void charge_whole_tiles(struct writer *writer, const struct node *product);

// Whether a template with a tiling can take this product's depth in parts.
bool can_run_in_parts(const struct node *product);
// The depth of each part of a product that has its tile, or its whole depth if it is not to be cut.
// It is cut if it is too deep for its template, or has too few tiles to keep the device busy.
int64_t depth_of_parts(const struct node *product, const struct target *target);
// Split-K: makes the product a sum of products that are `span` deep, which run as a batch in the
// widened type.
void split_depth(tensor product, int64_t span);
// The depth, up to `deepest`, of the parts of a very deep product. Shallow parts round less, but
// their sums take more memory.
int64_t shallow_depth(struct product_sizes sizes, int64_t deepest);
