// What the templates that include kernels/nvidia/slabs.cl share.
#pragma once

#include "daemon/compiler/templates/tensor_cores.h"

enum { SLAB_STEP = 128 }; // The depth that a warp takes at once.
enum { PLAIN_SLAB_COLUMNS = 16 };

// Whether tensor cores can take the product, with its quantised weights decoded in registers.
bool decodes_for_tensor_cores(tensor product, const struct compile_options *options);
// The columns that a warp takes, of a product whose operands are arranged.
int slab_columns(const struct node *product);
// Launches a work-group of `warps` warps for each tile of this height and width.
void launch_slabs(struct writer *writer, const struct node *product, int height, int width,
                  int warps);
