// Replays the nodes of a body as calls of libcld.
#pragma once

#include "client/onnx/scope.h"

// The scope's inputs have their values.
bool emit_steps(struct reader *reader, struct scope *scope);
