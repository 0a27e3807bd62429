// Replays the nodes of a body as calls of libcld.
#pragma once

#include "client/onnx/scope.h"

// Adds the nodes of the scope's body to the graph. The scope's inputs must have their values.
bool emit_steps(struct reader *reader, struct scope *scope);
