#include "client/lib/progress.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"
#define ONE_LINE "cld: waiting for the daemon to plan and compile, which makes a first run slow\n"

// The text is dropped if writing it would block or raise SIGPIPE. A descriptor that closes on exec
// is no standard error: it is a file or a socket that took the number in a process that has none.
static bool put(const char *text) {
    if (fcntl(STDERR_FILENO, F_GETFD) != 0) return false;
    struct pollfd stream = {STDERR_FILENO, POLLOUT};
    return poll(&stream, 1, 0) == 1 && stream.revents == POLLOUT &&
           write(STDERR_FILENO, text, strlen(text)) > 0;
}

// A process in the background must not draw over the line that the user is typing.
static bool has_terminal(void) { return tcgetpgrp(STDERR_FILENO) == getpgrp(); }

static void draw(struct progress *progress, const Cld__Progress *report) {
    char work[64] = "preparing", line[128];
    if (report->built < report->kernels)
        snprintf(work, sizeof work, "compiling kernels, %" PRIu32 " of %" PRIu32 " done",
                 report->built, report->kernels);
    snprintf(line, sizeof line, ERASE_LINE "cld: %s (%" PRIu64 " s)", work,
             report->waited_ms / 1000);
    progress->is_drawn |= put(line);
}

void progress_show(struct progress *progress, const Cld__Progress *report) {
    if (!report->waited_ms) progress_erase(progress);
    else if (has_terminal()) draw(progress, report);
    else if (report->first) put(ONE_LINE);
}

void progress_erase(struct progress *progress) {
    if (progress->is_drawn) put(ERASE_LINE);
    progress->is_drawn = false;
}
