// Reading what callers pass in.
#pragma once

#include <stdbool.h>

#include "cld_train.h"
#include "client/common/options.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))

// Whether `name` matches one of the patterns, which are separated by commas.
bool matches(const char *patterns, const char *name);

bool shape_equal(cld_shape a, cld_shape b);

struct description {
    char text[200];
};

// Spells a type and shape, such as "f32[2,3]".
struct description describe(cld_type type, cld_shape shape);
