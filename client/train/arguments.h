// Reading what callers pass in.
#pragma once

#include <stdbool.h>

#include "cld_train.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))

// Copies a structure that begins with its size, as far as both sides know it. The rest is zero.
void read_options(void *known, size_t size, const void *given);
// Whether `name` matches one of the patterns, which are parted by commas.
bool matches(const char *patterns, const char *name);

bool shape_equal(cld_shape a, cld_shape b);

struct description {
    char text[200];
};

// "f32[2,3]"
struct description describe(cld_type type, cld_shape shape);
