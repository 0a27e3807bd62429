// What the templates for attention share. Fused attention is the product of weights and values,
// with the weights computed on the way, as in FlashAttention. Its depth is the number of keys.
#pragma once

#include "daemon/compiler/templates/attention_pattern.h"
#include "daemon/compiler/templates/template.h"

// The operands of a product that has such a template. The bias may be absent.
enum { QUERIES, VALUES, KEYS, BIAS };

// As find_attention, for heads that are narrow enough for the kernels.
bool is_fusable_attention(tensor product, struct attention *found);
// Gives the product the operands above, in place of the weights.
void take_attention_operands(tensor product);

// Passes the keys, the bias and the scale, and defines HEAD, BIASED and ZEROES_EMPTY_ROWS. Returns
// HEAD, the width to which the kernel pads queries, keys and values.
int pass_attention(struct writer *writer, const struct node *product);
