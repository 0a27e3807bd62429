// A status and its message, as every object keeps one.
#pragma once

#include <stdarg.h>
#include <stdbool.h>

#include "cld.h"

#define OUT_OF_MEMORY "out of memory"

struct error {
    cld_status status;
    char *message; // NULL when there is no error, or no memory to describe it.
};

// These three keep the first error only. They return false, so that a check can end in `return`.
bool error_set(struct error *error, cld_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool error_no_memory(struct error *error);
// Sets "cannot `what`", with the reason that errno gives.
bool error_from_system(struct error *error, const char *what);

// Copies the error of `source`, if there is one, and returns true if there is none. Here and below,
// a NULL error stands for an object that could not be allocated.
bool error_inherit(struct error *error, const struct error *source);
cld_status error_status(const struct error *error);
const char *error_message(const struct error *error);
void error_deinit(struct error *error);

#define ERROR_OF(object) ((object) ? &(object)->error : NULL)
