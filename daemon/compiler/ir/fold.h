// Constant folding: arithmetic on the host, for the small tensors that describe shapes.
// It covers the primitives that exporters use on shapes. Whatever it declines is computed on the
// device instead, so it never needs to be complete.
#pragma once

#include "daemon/compiler/ir/graph.h"

// The elements of a node whose operands are known, or NULL.
const union scalar *fold(const struct node *node);
// As fold, for a node with operands and any number of elements. False if it declines.
bool fold_to(const struct node *node, union scalar *result);

// The `count` elements of dense data, in the graph's arena.
const union scalar *fold_bytes(struct graph *graph, cld_type type, const void *bytes,
                               int64_t count);

// What combining no elements gives: 0 for ADD, the lowest value for MAXIMUM.
union scalar identity_of(enum primitive combine, cld_type type);

// How a failed CHECK_INDEX is worded, with the index and the size.
#define INDEX_OUT_OF_RANGE "index %" PRId64 " is out of range for a dimension of size %" PRId64
