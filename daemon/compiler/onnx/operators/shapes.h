// The part of the shape operators that other families build on.
#pragma once

#include "daemon/compiler/ir/builder.h"

// As ONNX's Concat of one tensor or more. A negative axis counts from the end.
tensor concat_as_onnx(node_list tensors, int64_t named_axis);
