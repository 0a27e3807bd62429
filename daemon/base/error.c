#include "daemon/base/error.h"

#include <stdio.h>
#include <string.h>

// A message travels as a protobuf string, so a cut must not leave half a UTF-8 character.
static void mark_cut(char *message, size_t size) {
    size_t end = size - sizeof "...";
    while (end && (message[end] & 0xC0) == 0x80) end--;
    memcpy(message + end, "...", sizeof "...");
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
