// What the templates that include kernels/nvidia/register_operands.cl share.
#pragma once

#include "daemon/compiler/templates/tensor_cores.h"

// The deepest product whose taps the kernels can find.
enum { DEEPEST_IN_REGISTERS = 1 << 14 };

// Whether the product is in 16 bits, and no job would have to pack its right operand.
bool suits_register_operands(tensor product, const struct compile_options *options);
// A template's `arrange`. A left operand that is not in aligned rows of 16 bits is left as it lies.
void arrange_register_operands(tensor product, const struct compile_options *options);
// Whether the kernel must gather the left operand, an element at a time.
bool gathers_left_operand(const struct node *product);
void define_register_operands(struct writer *writer, const struct node *product);
