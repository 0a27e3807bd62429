#include "daemon/base/log.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/sanitize.h"

static const char *process_name = "cld";

static bool journal;

// systemd names the stream that it reads. A process may inherit that name and have another stderr.
static bool goes_to_journal(void) {
    const char *named = getenv("JOURNAL_STREAM");
    struct stat file;
    char own[64];
    if (!named || fstat(STDERR_FILENO, &file) < 0) return false;
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
    return strcmp(named, own) == 0;
}

void log_init(const char *name) {
    process_name = name;
    journal = goes_to_journal();
}

void log_line(int priority, const char *format, ...) {
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    sanitize_line(line);
    const char *level = priority == LOG_ERR       ? "error: "
                        : priority == LOG_WARNING ? "warning: "
                                                  : "";
    if (journal) fprintf(stderr, "<%d>%s: %s\n", priority, process_name, line);
    else fprintf(stderr, "%s: %s%s\n", process_name, level, line);
}
