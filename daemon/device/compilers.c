#include "daemon/device/compilers.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/clock.h"
#include "daemon/device/folders.h"
#include "proto/channel.h"
#include "proto/unpack.h"

// A new helper spends half a second on reading PoCL's library, which a busy one has done already.
#define IDLE_NS (8 * SECOND_NS)
// A helper's own time stands still while its linker runs.
#define SHORTEST_STALL_NS (5 * SECOND_NS)
enum { STALLS_OF_WORK = 10 }; // A build may compute for this many times as long as it may stall.
enum { WATCH_MS = 50 };
// A helper starts with 130 MiB, and grows a little with each build.
#define WORN_BYTES ((size_t)320 << 20)
#define LEAST_LIMIT_BYTES ((size_t)512 << 20)
#define MOST_LIMIT_BYTES ((size_t)2 << 30)

struct compiler {
    pid_t pid; // 0 once it has been waited for.
    struct channel link;
    char folder[64];
    uint64_t idle_since_ns;
    LIST_ENTRY(compiler) idle_link;
};

struct compilers {
    const struct worker_settings *settings;
    const char *scratch;
    size_t memory_limit;
    uint64_t stall_ns; // 0 is for ever.
    _Atomic uint64_t started;
    pthread_mutex_t lock;
    LIST_HEAD(, compiler) idle; // The most recently used first, so that the others can retire.
};

struct compilers *compilers_new(const struct worker_settings *settings, const char *scratch) {
    struct compilers compilers = {
        settings, scratch, MIN(MAX(host_memory() / 8, LEAST_LIMIT_BYTES), MOST_LIMIT_BYTES),
        settings->hang_us ? MAX(1000 * settings->hang_us, SHORTEST_STALL_NS) : 0,
        .lock = PTHREAD_MUTEX_INITIALIZER};
    return duplicate(&compilers, sizeof compilers);
}

// Processes

// Returns 0, or an errno.
static int spawn(pid_t *pid, const struct worker_settings *settings, int link, int folder) {
    struct arena arena = {0};
    char *argv[] = {program_invocation_name, COMPILER_FLAG,
                    arena_format(&arena, "%" PRIu32, settings->platform_index),
                    arena_format(&arena, "%" PRIu32, settings->device_index), NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, link, COMPILER_LINK);
    posix_spawn_file_actions_adddup2(&actions, folder, COMPILER_FOLDER);
    posix_spawn_file_actions_addclosefrom_np(&actions, COMPILER_FOLDER + 1);
    // Still this very program after an upgrade has replaced its file.
    int failure = posix_spawn(pid, "/proc/self/exe", &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    arena_deinit(&arena);
    return failure;
}

// Returns its wait status.
static int reap(struct compiler *compiler) {
    int status = 0;
    if (compiler->pid && !kill(compiler->pid, SIGKILL)) waitpid(compiler->pid, &status, 0);
    compiler->pid = 0;
    return status;
}

static void compiler_free(struct compiler *compiler) {
    reap(compiler);
    channel_deinit(&compiler->link);
    folder_remove(compiler->folder);
    free(compiler);
}

static struct compiler *compiler_new(struct compilers *compilers, struct error *error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        error_set(error, CLD_BUSY, "cannot start a compiler: %m");
        return NULL;
    }
    struct compiler *compiler = allocate(1, sizeof *compiler);
    channel_init(&compiler->link, ends[0]);
    snprintf(compiler->folder, sizeof compiler->folder, "%s/compiler-%" PRIu64, compilers->scratch,
             ++compilers->started);
    int folder = mkdir(compiler->folder, 0700) ? -1 : open(compiler->folder, O_RDONLY | O_CLOEXEC);
    int failure = folder < 0 ? errno : spawn(&compiler->pid, compilers->settings, ends[1], folder);
    if (folder >= 0) close(folder);
    close(ends[1]);
    if (!failure) return compiler;
    error_set(error, CLD_BUSY, "cannot start a compiler: %s", strerror(failure));
    compiler_free(compiler);
    return NULL;
}

// Without the libraries that it shares.
static size_t resident_bytes(pid_t pid) {
    char path[32];
    size_t resident = 0, shared = 0;
    snprintf(path, sizeof path, "/proc/%d/statm", pid);
    FILE *file = fopen(path, "re");
    bool known = file && fscanf(file, "%*s %zu %zu", &resident, &shared) == 2;
    if (file) fclose(file);
    return known ? (resident - shared) * (size_t)sysconf(_SC_PAGESIZE) : 0;
}

static uint64_t processor_ns(pid_t pid) {
    clockid_t clock;
    struct timespec used = {0};
    if (!clock_getcpuclockid(pid, &clock)) clock_gettime(clock, &used);
    return (uint64_t)used.tv_sec * SECOND_NS + (uint64_t)used.tv_nsec;
}

// Building

// Limits go by the processor time that a build has had, so that a busy machine fails none.
struct progress {
    uint64_t first_ns, latest_ns; // The helper's processor time.
    uint64_t moved_ns;            // When that last grew.
};

static bool is_within_limits(const struct compilers *compilers, pid_t pid,
                             struct progress *progress, struct error *error) {
    uint64_t used = processor_ns(pid), now = monotonic_ns(), stall = compilers->stall_ns;
    if (used > progress->latest_ns) *progress = (struct progress){progress->first_ns, used, now};
    if (resident_bytes(pid) > compilers->memory_limit)
        return error_set(error, CLD_OVER_QUOTA,
                         "the compiler needs more than %zu MiB of memory for one kernel",
                         compilers->memory_limit >> 20);
    if (stall && now - progress->moved_ns > stall)
        return error_set(error, CLD_INTERNAL, "the compiler hung for %" PRIu64 " s, and was ended",
                         stall / SECOND_NS);
    if (stall && (progress->latest_ns - progress->first_ns) / STALLS_OF_WORK > stall)
        return error_set(error, CLD_OVER_QUOTA,
                         "the compiler needs more than %" PRIu64 " s for one kernel",
                         stall / SECOND_NS * STALLS_OF_WORK);
    return true;
}

static void blame_exit(struct compiler *compiler, struct error *error) {
    int status = reap(compiler);
    if (WIFSIGNALED(status))
        error_set(error, CLD_INTERNAL, "the compiler died of signal %d (%s)%s", WTERMSIG(status),
                  strsignal(WTERMSIG(status)),
                  WTERMSIG(status) == SIGKILL ? ", as it does when memory runs out" : "");
    else error_set(error, CLD_INTERNAL, "the compiler exited with status %d", WEXITSTATUS(status));
}

// NULL if the helper has failed.
static Cld__CompileResult *await_result(const struct compilers *compilers,
                                        struct compiler *compiler, struct error *error) {
    struct channel *link = &compiler->link;
    uint64_t used = processor_ns(compiler->pid);
    struct progress progress = {used, used, monotonic_ns()};
    struct frame frame;
    enum channel_result state = CHANNEL_AGAIN;
    while (state == CHANNEL_AGAIN) {
        if (!is_within_limits(compilers, compiler->pid, &progress, error)) return NULL;
        short events = channel_flush(link) == CHANNEL_AGAIN ? POLLIN | POLLOUT : POLLIN;
        poll(&(struct pollfd){link->fd, events}, 1, WATCH_MS);
        state = channel_fill(link);
        if (state == CHANNEL_OK) state = channel_next(link, &frame);
    }
    Cld__CompileResult *result =
        state == CHANNEL_OK ? cld__compile_result__unpack(NULL, frame.size, frame.bytes) : NULL;
    if (!result) blame_exit(compiler, error);
    return result;
}

// An idle helper may have been killed, or have lost its folder.
static bool is_fit(const struct compiler *compiler) {
    return !poll(&(struct pollfd){compiler->link.fd, POLLIN}, 1, 0) &&
           !access(compiler->folder, W_OK);
}

// NULL if none has been idle since that time.
static struct compiler *take_idle(struct compilers *compilers, uint64_t since_ns) {
    struct compiler *compiler;
    pthread_mutex_lock(&compilers->lock);
    LIST_FOREACH (compiler, &compilers->idle, idle_link)
        if (compiler->idle_since_ns <= since_ns) break;
    if (compiler) LIST_REMOVE(compiler, idle_link);
    pthread_mutex_unlock(&compilers->lock);
    return compiler;
}

static void keep_idle(struct compilers *compilers, struct compiler *compiler) {
    compiler->idle_since_ns = monotonic_ns();
    pthread_mutex_lock(&compilers->lock);
    LIST_INSERT_HEAD(&compilers->idle, compiler, idle_link);
    pthread_mutex_unlock(&compilers->lock);
}

struct text compilers_build(struct compilers *compilers, const char *source, const char *options,
                            struct error *error) {
    struct text binary = {0};
    struct compiler *compiler;
    while ((compiler = take_idle(compilers, UINT64_MAX)) && !is_fit(compiler))
        compiler_free(compiler);
    if (!compiler && !(compiler = compiler_new(compilers, error))) return binary;

    Cld__CompileOrder order = CLD__COMPILE_ORDER__INIT;
    order.source = (char *)source;
    order.options = (char *)options;
    Cld__CompileResult *result = NULL;
    if (channel_queue(&compiler->link, &order.base, NULL, 0))
        result = await_result(compilers, compiler, error);
    else error_set(error, CLD_NO_MEMORY, "no memory is left for a kernel's source");

    if (result && result->status) error_set(error, (cld_status)result->status, "%s", result->message);
    else if (result) text_add_bytes(&binary, result->binary.data, result->binary.len);
    message_free(result);
    if (binary.length && resident_bytes(compiler->pid) < WORN_BYTES) keep_idle(compilers, compiler);
    else compiler_free(compiler);
    return binary;
}

static void retire_idle(struct compilers *compilers, uint64_t since_ns) {
    for (struct compiler *idle; (idle = take_idle(compilers, since_ns));) compiler_free(idle);
}

void compilers_retire(struct compilers *compilers) {
    uint64_t now = monotonic_ns();
    if (compilers) retire_idle(compilers, now - MIN(now, IDLE_NS));
}

void compilers_free(struct compilers *compilers) {
    if (compilers) retire_idle(compilers, UINT64_MAX);
    free(compilers);
}
