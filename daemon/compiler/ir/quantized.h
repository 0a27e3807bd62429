// Recognises dequantisation among primitives. Every form of quantised model lowers to it, so a pass
// that looks here serves them all, and the gradient and batch transforms need know none of them.
#pragma once

#include "daemon/compiler/ir/builder.h"

// Stands for (codes - zero point) * scale. find_quantized gives all three one shape.
struct quantized {
    tensor codes;      // u8 or i8.
    tensor zero_point; // Of the same type. NULL for 0.
    tensor scale;      // A float. NULL for 1.
};

static inline bool is_int8(cld_type type) { return type == CLD_U8 || type == CLD_I8; }

// Whether x is made from 8-bit codes in that way, with any views and exact casts in between.
bool find_quantized(tensor x, struct quantized *found);

// 2 or 4 if x, which is u8 or i8, is a small number or was decoded from a type of that many bits.
// Otherwise 8.
int bits_in_use(tensor x);

// If x does not change along `axes`, gives it without its repeats. Otherwise NULL.
tensor uniform_along(tensor x, axis_set axes);
