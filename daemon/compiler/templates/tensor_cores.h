// What the templates that include kernels/nvidia/tensor_cores.cl share. Their operands are f16,
// bf16 or 8-bit integers, and are copied 16 bytes at a time.
#pragma once

#include "daemon/compiler/templates/template.h"

enum {
    TENSOR_CORE_FEATURES = FEATURE_ASYNC_COPY | FEATURE_MMA,
    ELEMENTS_PER_COPY = 8,
};

// Whether the product is in 16 bits, or may be narrowed to them.
bool suits_16_bits(tensor product, const struct compile_options *options);
// Whether the product suits 16 bits, and the device has tensor cores.
bool suits_tensor_cores(tensor product, const struct compile_options *options);

// Has the operand x of `product` stored in 16 bits, for all its readers, if its memory is aligned
// `along` this axis. False if x needs packing instead.
bool narrow_in_place(tensor product, tensor x, int along);
// The operand x of `product` in 16 bits and in aligned rows, packed if need be.
tensor in_aligned_rows(tensor product, tensor x);
// Aligns a convolution's channels, and transposes the right operand to [columns, depth].
void orient_for_tensor_cores(tensor product);
// A template's `arrange` for both operands in aligned rows that run in depth.
void arrange_in_aligned_rows(tensor product, const struct compile_options *options);

// Whether a large product gains by computing its left operand, again in each tile of this width.
bool repays_repeating(const struct group *producer, const struct node *product, int width);

// Defines OPERAND, the left operand's type as PTX spells it, and for an int8 product INT8.
void define_operand_type(struct writer *writer, const struct node *product);
