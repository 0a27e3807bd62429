// The text of single elementwise operations, on scalars and on vectors alike.
#pragma once

#include "daemon/compiler/codegen/writer.h"

// Fills in a formula of the primitive table.
const char *formula_text(struct writer *writer, enum primitive primitive, cld_type type, int lanes,
                         const char *const *operands);
const char *cast_text(struct writer *writer, cld_type from, cld_type to, int lanes, const char *x);
// "float16", or "float" for one lane.
const char *vector_type(struct writer *writer, cld_type type, int lanes);

// Whether the writer's group may use gpu/coarse_math.cl. The client must have chosen f16, and the
// group's result must be rounded to it.
bool allows_coarse_math(const struct writer *writer);
