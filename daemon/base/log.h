// The log: lines on standard error. They are sanitized, since clients choose some of the text.
#pragma once

#include <syslog.h>

// Names this process in every line, and finds out whether they go to the journal, which takes their
// priorities as a prefix. `name` must outlive all logging.
void log_init(const char *name);

void log_line(int priority, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_line(LOG_ERR, __VA_ARGS__)
