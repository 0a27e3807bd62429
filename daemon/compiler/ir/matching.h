// For passes that look for one expression in several places.
#pragma once

#include "daemon/compiler/ir/builder.h"

tensor under_views(tensor x);
// An operand of the elementwise node beneath the views of x, under the same views.
tensor operand_in_view(tensor x, size_t index);
// Whether a and b have equal elements, as far as so many levels of their expressions show.
bool is_same(tensor a, tensor b, int levels);
// Whether a and b do the same elementwise step, to whatever operands.
bool is_same_step(tensor a, tensor b);
// The elementwise step of `original`, done to other operands.
tensor repeated_step(tensor original, tensor *operands);
