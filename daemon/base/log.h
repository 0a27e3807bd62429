// Lines on standard error. They are made plain, since clients choose some of the text.
#pragma once

// Names this process in every line: "cld" until set. `name` must outlive all logging.
void log_set_name(const char *name);

void log_line(const char *level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define log_info(...) log_line("", __VA_ARGS__)
#define log_warning(...) log_line("warning: ", __VA_ARGS__)
#define log_error(...) log_line("error: ", __VA_ARGS__)
