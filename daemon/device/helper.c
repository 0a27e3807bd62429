#include "daemon/device/helper.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/clock.h"
#include "daemon/device/folders.h"
#include "proto/channel.h"
#include "proto/unpack.h"

enum { STALLS_OF_WORK = 10 }; // A build may compute for this many times as long as it may stall.
enum { WATCH_MS = 50 };

struct helper {
    pid_t pid; // Only helper_free reaps it, so no other process can get this number before.
    char *folder;
    size_t link_count;
    struct link {
        struct channel channel;
        bool is_ready;
    } links[MOST_HELPER_THREADS];
};

// Starting and ending

// Takes `fd`, and gives a copy whose number is above all that a helper's descriptors get.
static int move_up(int fd) {
    if (fd < 0) return -1;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, HELPER_FIRST_LINK + MOST_HELPER_THREADS);
    close(fd);
    return moved;
}

// Returns the helper's end of the new socket, or -1.
static int add_link(struct helper *helper) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) return -1;
    channel_init(&helper->links[helper->link_count++].channel, ends[0]);
    return move_up(ends[1]);
}

// `fds` are the folder and then the links. Returns 0, or an errno.
static int spawn(struct helper *helper, const struct worker_settings *settings, const int *fds) {
    struct arena arena = {0};
    char *argv[] = {program_invocation_name,
                    HELPER_FLAG,
                    arena_format(&arena, "%" PRIu32, settings->platform_index),
                    arena_format(&arena, "%" PRIu32, settings->device_index),
                    arena_format(&arena, "%zu", helper->link_count),
                    NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (size_t i = 0; i <= helper->link_count; i++)
        posix_spawn_file_actions_adddup2(&actions, fds[i], HELPER_FOLDER + (int)i);
    posix_spawn_file_actions_addclosefrom_np(&actions, HELPER_FIRST_LINK + (int)helper->link_count);
    // Still this very program after an upgrade has replaced its file.
    int failure = posix_spawn(&helper->pid, "/proc/self/exe", &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    arena_deinit(&arena);
    return failure;
}

struct helper *helper_new(const struct worker_settings *settings, const char *folder,
                          size_t threads, struct error *error) {
    struct helper *helper = allocate(1, sizeof *helper);
    helper->folder = duplicate(folder, strlen(folder) + 1);
    int fds[1 + MOST_HELPER_THREADS] = {0};
    size_t last = 0;
    fds[0] = mkdir(folder, 0700) ? -1 : move_up(open(folder, O_RDONLY | O_CLOEXEC));
    while (fds[last] >= 0 && last < threads) fds[++last] = add_link(helper);
    int failure = fds[last] < 0 ? errno : spawn(helper, settings, fds);
    for (size_t i = 0; i <= last; i++)
        if (fds[i] >= 0) close(fds[i]);
    if (!failure) return helper;
    error_set(error, CLD_BUSY, "the compiler did not start: %s", strerror(failure));
    helper_free(helper);
    return NULL;
}

void helper_free(struct helper *helper) {
    if (!helper) return;
    if (helper->pid && !kill(helper->pid, SIGKILL)) waitpid(helper->pid, NULL, 0);
    for (size_t i = 0; i < helper->link_count; i++) channel_deinit(&helper->links[i].channel);
    folder_remove(helper->folder);
    free(helper->folder);
    free(helper);
}

// Watching

bool helper_is_usable(const struct helper *helper) {
    return !poll(&(struct pollfd){helper->links->channel.fd}, 1, 0) &&
           !access(helper->folder, W_OK);
}

size_t helper_memory(const struct helper *helper) {
    char path[32];
    size_t resident = 0, shared = 0;
    snprintf(path, sizeof path, "/proc/%d/statm", helper->pid);
    FILE *file = fopen(path, "re");
    bool known = file && fscanf(file, "%*s %zu %zu", &resident, &shared) == 2;
    if (file) fclose(file);
    return known && resident > shared ? (resident - shared) * (size_t)sysconf(_SC_PAGESIZE) : 0;
}

static uint64_t processor_ns(const struct helper *helper) {
    clockid_t clock;
    struct timespec used = {0};
    if (!clock_getcpuclockid(helper->pid, &clock)) clock_gettime(clock, &used);
    return (uint64_t)used.tv_sec * SECOND_NS + (uint64_t)used.tv_nsec;
}

// Limits go by the processor time that a build has had, so that a busy machine fails none.
struct progress {
    uint64_t first_ns, latest_ns; // The helper's processor time.
    uint64_t moved_ns;            // When the processor time last grew.
};

static bool is_within_limits(const struct helper *helper, struct helper_limits limits,
                             struct progress *progress, struct error *error) {
    uint64_t used = processor_ns(helper), now = monotonic_ns(), stall = limits.stall_ns;
    if (used > progress->latest_ns) *progress = (struct progress){progress->first_ns, used, now};
    if (helper_memory(helper) > limits.memory)
        return error_set(error, CLD_OVER_QUOTA,
                         "the compiler needs more than %zu MiB of memory for one kernel",
                         limits.memory >> 20);
    if (stall && now - progress->moved_ns > stall)
        return error_set(error, CLD_INTERNAL, "the compiler hung for %" PRIu64 " s, and was ended",
                         stall / SECOND_NS);
    if (stall && (progress->latest_ns - progress->first_ns) / STALLS_OF_WORK > stall)
        return error_set(error, CLD_OVER_QUOTA,
                         "the compiler needs more than %" PRIu64 " s for one kernel",
                         stall / SECOND_NS * STALLS_OF_WORK);
    return true;
}

// Unless the error is set already, it tells how the process had ended.
static void end_process(const struct helper *helper, struct error *error) {
    siginfo_t end = {0};
    if (!kill(helper->pid, SIGKILL)) waitid(P_PID, (id_t)helper->pid, &end, WEXITED | WNOWAIT);
    if (end.si_code == CLD_EXITED)
        error_set(error, CLD_INTERNAL, "the compiler exited with status %d", end.si_status);
    else
        error_set(error, CLD_INTERNAL, "the compiler died of signal %d (%s)%s", end.si_status,
                  strsignal(end.si_status),
                  end.si_status == SIGKILL ? ", as it does when memory runs out" : "");
}

// Building

static Cld__CompileResult *await_result(const struct helper *helper, struct channel *channel,
                                        struct helper_limits limits, struct error *error) {
    uint64_t used = processor_ns(helper);
    struct progress progress = {used, used, monotonic_ns()};
    struct frame frame;
    enum channel_result state = CHANNEL_AGAIN;
    while (state == CHANNEL_AGAIN && is_within_limits(helper, limits, &progress, error)) {
        short events = channel_flush(channel) == CHANNEL_AGAIN ? POLLIN | POLLOUT : POLLIN;
        poll(&(struct pollfd){channel->fd, events}, 1, WATCH_MS);
        state = channel_fill(channel);
        if (state == CHANNEL_OK) state = channel_next(channel, &frame);
    }
    Cld__CompileResult *result =
        state == CHANNEL_OK ? cld__compile_result__unpack(NULL, frame.size, frame.bytes) : NULL;
    if (!result) end_process(helper, error);
    return result;
}

bool helper_await_ready(struct helper *helper, size_t thread, struct helper_limits limits,
                        struct error *error) {
    struct link *link = &helper->links[thread];
    if (link->is_ready) return true;
    Cld__CompileResult *greeting = await_result(helper, &link->channel, limits, error);
    link->is_ready = greeting;
    message_free(greeting);
    return link->is_ready;
}

Cld__CompileResult *helper_build(struct helper *helper, size_t thread,
                                 const Cld__CompileOrder *order, struct helper_limits limits,
                                 struct error *error) {
    struct channel *channel = &helper->links[thread].channel;
    if (channel_queue(channel, &order->base, NULL, 0))
        return await_result(helper, channel, limits, error);
    error_set(error, CLD_NO_MEMORY, "no memory is left for a kernel's source");
    return NULL;
}
