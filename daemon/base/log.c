#include "daemon/base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "daemon/base/text.h"

static const char *process_name = "cld";

void log_set_name(const char *name) { process_name = name; }

void log_line(const char *level, const char *format, ...) {
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    make_plain(line);
    fprintf(stderr, "%s: %s%s\n", process_name, level, line);
}
