// What the launches of products, of attention and of packing share.
#pragma once

#include "daemon/compiler/codegen/writer.h"
#include "daemon/compiler/passes/tiles.h"

// For kernels/common/batches.cl.
void pass_batch_sizes(struct writer *writer, const struct node *node);
// One work-group for each tile.
void launch_tiles(struct writer *writer, struct product_sizes sizes, int height, int width,
                  size_t group_size);

// Each completes the launch of a product, and returns its template.
const char *attend_with_mma(struct writer *writer, struct product_sizes sizes);
const char *attend_by_vector(struct writer *writer, struct product_sizes sizes);
const char *attend_on_cpu(struct writer *writer, struct product_sizes sizes);
