// The tile sizes that a GPU's product kernels come in, and which to take when none was measured.
#pragma once

#include "daemon/compiler/passes/products.h"

struct tile {
    enum matmul_kernel kernel;
    int height, width;
    int stages, overlap; // See kernels/nvidia/matmul_wgmma.cl.
    // The default is the first tile that has this depth, and this many tiles per compute unit.
    int least_depth;
    double least_waves;
    int each, step; // See kernels/gpu/matmul_tiled.cl.
};

extern const struct tile tiles[];
extern const int tile_count;

int64_t tiles_in(struct product_sizes sizes, int height, int width);

// `wanted` is 1 + an index into `tiles`. It is ignored if it is 0 or does not suit the product.
const struct tile *choose_tile(const struct node *product, const struct target *target, int wanted);

// Whether a kernel with tiles can take the depth in parts, which a launch of its own adds up.
bool can_run_in_parts(const struct node *product);
// It does so where the product is deeper than `deepest`, or its tiles are too few to keep the
// device busy. This is the depth of such a part, or the product's if it stays whole.
int64_t depth_of_parts(const struct node *product, int64_t deepest, const struct target *target);
// Or else wgmma's work-groups can do so themselves, for a few parts. This is how many.
int64_t joined_parts(const struct node *product, const struct target *target);

// CLBlast's calls cannot be cut, so it is given one block of a product at a time, with about a
// slice's work. These are a block's sizes. The routines of two matrices work on copies that are
// padded to multiples of LIBRARY_TILE; for those on vectors, `tile` is 1.
enum { LIBRARY_TILE = 128 };
struct product_sizes library_block(struct product_sizes sizes, int tile,
                                   const struct target *target);
