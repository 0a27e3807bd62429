// What the templates for products by quantised weights share. See ir/blocks.h.
#pragma once

#include "daemon/compiler/codegen/block_launches.h"
#include "daemon/compiler/ir/blocks.h"
#include "daemon/compiler/templates/template.h"

// Whether the product's right operand is quantised, and its depth at most `deepest`. A product that
// is cut into parts would no longer read the whole matrix.
bool has_block_weights(tensor product, int64_t deepest);
// Makes the packed blocks the right operand, and pads the left one to whole runs.
void arrange_blocks(tensor product, const struct compile_options *options);

// Inputs of `type` [rows, depth] times a matrix of 5-bit codes, whose last panel and run are short.
tensor times_blocks(struct graph *graph, cld_type type, int64_t rows);
