// What the templates that include kernels/nvidia/wgmma_tile.cl share.
#pragma once

#include "daemon/compiler/templates/template.h"

// Where the tiles are too few to keep the device busy, several work-groups share the depth of each,
// and add up their parts within the same launch.
bool can_join_parts(const struct node *product);
// The usual number of parts. `most_parts` bounds it, unless the parts are long.
int64_t part_count(const struct node *product, const struct tile *tile, int64_t units,
                   int64_t most_parts);

// Launches a warpgroup for each 64 rows of the product's tiles, each slice and each part.
void launch_warpgroups(struct writer *writer, const struct node *product, int slices,
                       int64_t parts);
