// An error: a status and its message, written once, where the cause is known.
#pragma once

#include <stdarg.h>
#include <stdbool.h>

#include "cld.h"

struct error {
    cld_status status;
    char message[1024];
};

// Keeps the first error only. Returns false, so that a check can end in `return error_set(...)`.
bool error_set(struct error *error, cld_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool error_set_list(struct error *error, cld_status status, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));
