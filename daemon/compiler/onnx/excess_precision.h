// Excess precision, as C calls it: an f16 or bf16 result may keep its f32 value for the next
// operator.
//
// Exporters spell normalisations out in operators, and in f16 the square of 256 is already
// infinite. ONNX Runtime's CPU provider computes such chains in f32, and models rely on that. Doing
// so everywhere would double the size of what is stored. So excess precision starts at a power or
// a sum, and lasts through arithmetic until it meets a plain tensor of the result's size.
#pragma once

#include "daemon/compiler/onnx/operator_table.h"

// Lowers the call, in f32 if it starts or continues excess precision, and returns the first output.
tensor lower_with_excess_precision(struct operator_call *call, const struct operator_info *info);
// Casts x to `type`. If that is f16 or bf16, the result keeps x as its excess precision.
tensor cast_keeping_precision(tensor x, cld_type type);
