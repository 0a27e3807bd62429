// For templates that quantise the left operand of an int8 product themselves, as a prologue.
#pragma once

#include "daemon/compiler/ir/builder.h"

// Whether the product is one matrix whose left operand's codes need a scale that the job finds. No
// earlier kernel can then write those codes in its epilogue.
bool is_dynamically_quantized(tensor product);
// A self-test whose left operand has a prologue.
tensor dynamic_int8_problem(struct graph *graph, cld_type type);
