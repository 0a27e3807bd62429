#include "client/lib/error.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

bool error_set(struct error *error, cld_status status, const char *format, ...) {
    if (error->status != CLD_OK) return false;
    error->status = status;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&error->message, format, arguments) < 0) error->message = NULL;
    va_end(arguments);
    return false;
}

bool error_no_memory(struct error *error) { return error_set(error, CLD_NO_MEMORY, OUT_OF_MEMORY); }

bool error_from_system(struct error *error, const char *what) {
    bool limited = errno == EMFILE || errno == ENFILE || errno == EFBIG;
    return error_set(error, limited ? CLD_OVER_QUOTA : CLD_NO_MEMORY, "cannot %s: %m", what);
}

bool error_inherit(struct error *error, const struct error *source) {
    return error_status(source) == CLD_OK ||
           error_set(error, error_status(source), "%s", error_message(source));
}

cld_status error_status(const struct error *error) { return error ? error->status : CLD_NO_MEMORY; }

const char *error_message(const struct error *error) {
    if (!error) return OUT_OF_MEMORY;
    if (error->status == CLD_OK) return "";
    return error->message ? error->message : cld_status_name(error->status);
}

void error_deinit(struct error *error) {
    free(error->message);
    *error = (struct error){0};
}
