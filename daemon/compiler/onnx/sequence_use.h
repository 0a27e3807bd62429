// Finds what the body of a Loop does with a sequence that it carries, in any trip and any branch.
#pragma once

#include "daemon/compiler/onnx/lowering_state.h"

// The later of two is what either may do.
enum sequence_use { SEQUENCE_KEPT, SEQUENCE_EXTENDED, SEQUENCE_REPLACED };

// For the carried value of this number, which is counted from 0. The body may read it in any case.
enum sequence_use sequence_use_in(struct lowering *lowering, const Cld__Block *body,
                                  size_t carried);
