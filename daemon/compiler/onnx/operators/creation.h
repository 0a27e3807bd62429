// Tensors from the lists that attributes hold.
#pragma once

#include "daemon/compiler/onnx/operator.h"

tensor integer_list(struct operator_call *call, struct ints list); // i64
tensor float_list(struct operator_call *call, struct floats list); // f32
