// Ways for a template to bring a product's operands to the type and layout that its kernel reads.
// Packing is a node like any other, so a constant is packed only once.
#pragma once

#include "daemon/compiler/codegen/target.h"
#include "daemon/compiler/ir/product.h"

// Whether, in the operand's memory, every run of `count` elements `along` one axis is whole, dense
// and aligned to its size.
bool is_aligned(tensor operand, int along, int64_t count);

// A PACK node that copies x as `type`, into matrices of [lines, length]. struct node explains
// `panel`.
tensor packed(tensor x, cld_type type, int64_t panel, int64_t lines, int64_t length);
// A PACK node that copies the f32 matrices x as triples of bf16.
tensor packed_as_triples(tensor x);

// An image whose channels are dense and aligned, and padded with zeros to a multiple of `run`. It
// may be the image itself.
tensor with_aligned_channels(tensor image, int64_t run);
// Aligns the channels of a convolution's image, and pads its filters to match.
void align_channels(tensor product, int64_t run);

// As with_aligned_channels, for the rows of a batch of matrices.
tensor with_aligned_rows(tensor x, int64_t run);
// The `arrange` of a GPU's templates for int8 products: both operands run along the depth, in rows
// that are aligned to 16 bytes.
void arrange_int8_in_rows(tensor product, const struct compile_options *options);

// For a CPU's kernel that reads an operand one number at a time. Decoding f16 that way takes
// several times as long as the product, so the operand is widened first. bf16 is quick to decode,
// and is widened only if it is read often.
void widen_beforehand(tensor product, size_t operand);

void add_operand(tensor product, tensor operand);
