#include "daemon/worker/core/sandbox.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/confinement.h"
#include "daemon/base/log.h"
#include "worker.pb-c.h"

enum { MAX_OUTPUT = 1 << 20, TIMEOUT_MS = 1000 };

// A write that would pass the end of a sealed file is refused whole, and a driver may write its
// whole buffer at once: 16 MiB on PoCL. So the file is far longer than the output that is kept.
enum { OUTPUT_ROOM = 32 << 20 };

static char *printed; // A mapping of standard output.

// Drivers print a kernel's text to standard output, which becomes a file that cannot grow.
static bool replace_streams(struct error *error) {
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC),
        output = memfd_create("cld-printf", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    printed = mmap(NULL, OUTPUT_ROOM, PROT_READ | PROT_WRITE, MAP_SHARED, output, 0);
    if (printed == MAP_FAILED || ftruncate(output, OUTPUT_ROOM) ||
        fcntl(output, F_ADD_SEALS, F_SEAL_GROW) || dup2(output, STDOUT_FILENO) < 0 ||
        dup2(nothing, STDIN_FILENO) < 0 || dup2(nothing, STDERR_FILENO) < 0)
        error_set(error, CLD_INTERNAL, "cannot replace the standard streams: %m");
    close(nothing);
    close(output);
    return !error->status;
}

// When the machine is out of memory, the kernel is to kill this process first.
static void raise_oom_score(void) {
    FILE *score = fopen("/proc/self/oom_score_adj", "we");
    if (!score) return;
    fputs("1000", score);
    fclose(score);
}

bool sandbox_enter(int link, const struct worker_settings *settings, struct error *error) {
    bool native = settings->privacy == PRIVACY_HOST_CODE;
    close_range(link + 1, ~0U, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    raise_oom_score();
    mkdir(settings->cache_dir, 0700);
    setenv("TMPDIR", settings->cache_dir, true);
    struct error failure = {0};
    confine_files(settings->cache_dir, !native, &failure);
    if (native) confine_syscalls(&failure);
    if (failure.status && !settings->trusted)
        return error_set(error, CLD_DENIED, "it cannot be confined: %s", failure.message);
    if (failure.status)
        log_warning("an administrator's kernels are not confined: %s", failure.message);
    return replace_streams(error);
}

void sandbox_capture_errors(void) { dup2(STDOUT_FILENO, STDERR_FILENO); }

void sandbox_collect_output(struct text *text) {
    fflush(stdout);
    off_t end = lseek(STDOUT_FILENO, 0, SEEK_CUR);
    if (end <= 0) return;
    size_t size = MIN((size_t)end, MAX_OUTPUT - MIN(text->length, MAX_OUTPUT));
    for (size_t i = 0; i < size; i++)
        if (!printed[i]) printed[i] = '?';
    printed[size] = '\0';
    sanitize_lines(printed);
    text_add_bytes(text, printed, strlen(printed));
    madvise(printed, OUTPUT_ROOM, MADV_REMOVE);
    lseek(STDOUT_FILENO, 0, SEEK_SET);
}

// If the worker left at once, the server could see it exit before it had read the reason.
void sandbox_report_exit(struct channel *link, const char *reason) {
    Cld__Notice notice = CLD__NOTICE__INIT;
    notice.fatal_error = (char *)reason;
    channel_queue(link, &notice.base, NULL, 0);
    while (channel_flush(link) == CHANNEL_AGAIN &&
           poll(&(struct pollfd){link->fd, POLLOUT}, 1, TIMEOUT_MS) > 0)
        continue;
    poll(&(struct pollfd){link->fd}, 1, TIMEOUT_MS);
}
