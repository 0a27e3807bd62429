// Single elements of constant integer tensors of any size, computed on the host.
#pragma once

#include "daemon/graph/graph.h"

union scalar literal_element(const struct node *literal, int64_t at);

// The element at a row-major position. It covers the arithmetic of indices, and gives false for any
// other, or once it has visited `*budget` nodes.
bool element_at(const struct node *node, int64_t at, size_t *budget, int64_t *element);
