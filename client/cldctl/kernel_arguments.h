// Parses --arg and the ranges of `cldctl kernel`. These functions return false after printing an
// error.
#pragma once

#include "cld_kernel.h"
#include "client/cldctl/npy.h"

// Holds the memory that a cld_argument borrows. It starts as {0}.
struct typed_argument {
    char *text;
    struct array array;
    const char *saved_as; // The file for the argument's result, or NULL.
};

bool argument_parse(struct typed_argument *typed, const char *word, cld_argument *argument);
void argument_deinit(struct typed_argument *typed);

// Parses up to `most` whole numbers, separated by commas. Error messages call the text `what`.
bool sizes_parse(const char *what, const char *text, int32_t most, int64_t *sizes, int32_t *count);
