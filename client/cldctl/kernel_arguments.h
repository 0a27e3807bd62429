// What --arg and the ranges of `cldctl kernel` mean. These return false after a complaint.
#pragma once

#include "cld_kernel.h"
#include "client/cldctl/npy.h"

// Holds what a cld_argument borrows. It starts as {0}.
struct typed_argument {
    char *text;
    struct array array;
    const char *saved_as; // Or NULL.
};

bool argument_parse(struct typed_argument *typed, const char *word, cld_argument *argument);
void argument_deinit(struct typed_argument *typed);

// Up to `most` whole numbers, parted by commas.
bool sizes_parse(const char *what, const char *text, int32_t most, int64_t *sizes, int32_t *count);
