// Recognises attention in its spelled-out form, softmax(scale * queries * keys + bias) * values.
#pragma once

#include "daemon/compiler/ir/builder.h"

// The tensors of attention, each with the five axes of a product's operands.
struct attention {
    tensor queries, keys, bias; // Keys are rows, as queries are. The bias may be NULL.
    double scale;
    bool zeroes_empty_rows; // A row whose scores are all -inf gives zeros, not NaN.
};

// Whether `product` is the weights times the values. The search may add nodes, but changes none.
bool find_attention(tensor product, struct attention *found);
