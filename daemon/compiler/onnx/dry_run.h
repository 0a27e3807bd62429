// Finds the types and shapes that a block would give, without adding its work to the graph.
#pragma once

#include "daemon/compiler/onnx/operator_call.h"

// Returns a tensor of zeros for each of the block's outputs, or NULL if the block cannot be lowered
// with these inputs, or needs a number from the device.
tensor *dry_run(struct operator_call *call, const Cld__Block *block, const tensor *inputs);
