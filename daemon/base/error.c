#include "daemon/base/error.h"

#include <stdio.h>
#include <string.h>

#include "daemon/base/text.h"

static void mark_cut(char *message, size_t size) {
    memcpy(message + clipped_length(message, size - sizeof "..."), "...", sizeof "...");
}

bool error_set_list(struct error *error, cld_status status, const char *format, va_list arguments) {
    if (error->status != CLD_OK) return false;
    error->status = status;
    int length = vsnprintf(error->message, sizeof error->message, format, arguments);
    if (length >= (int)sizeof error->message) mark_cut(error->message, sizeof error->message);
    return false;
}

bool error_set(struct error *error, cld_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(error, status, format, arguments);
    va_end(arguments);
    return false;
}
