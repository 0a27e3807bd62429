// What the templates that include kernels/nvidia/wgmma_tile.cl share.
#pragma once

#include "daemon/compiler/templates/template.h"

// Launches a warpgroup for each 64 rows of the product's tiles. Where the tiles are too few to keep
// the device busy, several work-groups share the depth of each, and add up their sums within the
// same launch. `most_parts` bounds their number, unless the parts are long.
void launch_warpgroups(struct writer *writer, const struct node *product, int64_t most_parts);
