// The part of quantisation that other families build on.
#pragma once

#include "daemon/compiler/ir/quantized.h"

// The value of `type` that is nearest to x, which is of a floating type. Halves go to the even
// neighbour, and integers stop at the ends of their range.
tensor saturate(tensor x, cld_type type);

// As saturate, for x / scale plus the zero point, which is an integer and gives the type.
tensor nearest_codes(tensor x, tensor scale, tensor zero_point);

// x as codes of u8, with the one f32 scale and the one zero point that span 0 and all its elements.
struct quantized dynamically_quantized(tensor x);
