// Cuts very deep products into shallow ones, whose results are then added up. One long chain of
// sums loses digits, and keeps a work-group on the device for longer than a slice.
#pragma once

#include "daemon/compiler/passes/products.h"

// The depth of the parts of a product that is deeper than `deepest`.
int64_t shallow_depth(struct product_sizes sizes, int64_t deepest);
// Replaces the product, which has no turned windows, by ones that are at most `deepest` deep.
void split_deep_product(struct node *product, int64_t deepest);
