// What ONNX Runtime's quantised operators share. A zero point may be NULL, which stands for 0.
#pragma once

#include "daemon/compiler/onnx/operator.h"

// (q - zero point) * scale, as f32. The scale and the zero point broadcast to q.
tensor dequantized(tensor q, tensor scale, tensor zero_point);
// Input `index` dequantised, where the next two inputs are its one scale and its one zero point.
tensor dequantized_input(struct operator_call *call, size_t index);
// x as `type`, by one scale and one zero point. The zero point's type comes before `type`.
tensor quantized(tensor x, tensor scale, tensor zero_point, cld_type type);
// What is left of x once DynamicQuantizeLinear has quantised it, as f32.
tensor rounded_dynamically(tensor x);
