// What the templates that include kernels/nvidia/slabs.cl share.
#pragma once

#include "daemon/compiler/templates/tensor_cores.h"

enum { SLAB_STEP = 128 }; // The depth that a warp takes at once.

// The work of one work-group.
struct slab_tile {
    int rows, warps;
    int strips, strip_columns; // A warp takes the columns of one strip.
};

// Whether tensor cores can take the product, with its quantised weights decoded in registers.
bool decodes_for_tensor_cores(tensor product, const struct compile_options *options);
// Of a product whose operands are arranged.
bool has_quantized_slabs(const struct node *product);
// Launches a work-group for each tile.
void launch_slabs(struct writer *writer, const struct node *product, struct slab_tile tile);
