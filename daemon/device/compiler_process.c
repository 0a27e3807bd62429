#include "daemon/device/compiler_process.h"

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
#include "daemon/device/filesystem.h"
#include "proto/channel.h"
#include "proto/unpack.h"

enum { STALLS_OF_WORK = 10 }; // A build may compute for this many times as long as it may stall.
enum { WATCH_MS = 50 };

struct compiler_process {
    pid_t pid; // Reaped only when this is freed, so until then no other process gets the number.
    char *folder;
    size_t link_count;
    struct compiler_link {
        struct channel channel;
        bool is_ready;
    } links[MOST_COMPILER_THREADS];
};

// Starting and ending

// Takes `fd`, and returns a copy whose number is above all that a compiler inherits.
static int move_up(int fd) {
    if (fd < 0) return -1;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, COMPILER_FIRST_LINK_FD + MOST_COMPILER_THREADS);
    close(fd);
    return moved;
}

// Returns the compiler's end of the new socket, or -1.
static int add_link(struct compiler_process *process) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) return -1;
    channel_init(&process->links[process->link_count++].channel, ends[0]);
    return move_up(ends[1]);
}

// `fds` are the folder and then the links. Returns 0, or an errno.
static int spawn(struct compiler_process *process, const struct worker_settings *settings,
                 const int *fds) {
    struct arena arena = {0};
    char *argv[] = {program_invocation_name, COMPILER_FLAG, (char *)settings->device_identity,
                    arena_format(&arena, "%zu", process->link_count), NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (size_t i = 0; i <= process->link_count; i++)
        posix_spawn_file_actions_adddup2(&actions, fds[i], COMPILER_FOLDER_FD + (int)i);
    posix_spawn_file_actions_addclosefrom_np(&actions,
                                             COMPILER_FIRST_LINK_FD + (int)process->link_count);
    // /proc/self/exe is this very program, even after an upgrade has replaced its file.
    int failure = posix_spawn(&process->pid, "/proc/self/exe", &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    arena_deinit(&arena);
    return failure;
}

struct compiler_process *compiler_process_new(const struct worker_settings *settings,
                                              const char *folder, size_t threads,
                                              struct error *error) {
    struct compiler_process *process = allocate(1, sizeof *process);
    process->folder = duplicate(folder, strlen(folder) + 1);
    int fds[1 + MOST_COMPILER_THREADS] = {0};
    size_t last = 0;
    fds[0] = mkdir(folder, 0700) ? -1 : move_up(open(folder, O_RDONLY | O_CLOEXEC));
    while (fds[last] >= 0 && last < threads) fds[++last] = add_link(process);
    int failure = fds[last] < 0 ? errno : spawn(process, settings, fds);
    for (size_t i = 0; i <= last; i++)
        if (fds[i] >= 0) close(fds[i]);
    if (!failure) return process;
    error_set(error, CLD_BUSY, "the compiler did not start: %s", strerror(failure));
    compiler_process_free(process);
    return NULL;
}

void compiler_process_kill(const struct compiler_process *process) {
    if (!kill(process->pid, SIGKILL))
        waitid(P_PID, (id_t)process->pid, &(siginfo_t){0}, WEXITED | WNOWAIT);
}

void compiler_process_free(struct compiler_process *process) {
    if (!process) return;
    if (process->pid && !kill(process->pid, SIGKILL)) waitpid(process->pid, NULL, 0);
    for (size_t i = 0; i < process->link_count; i++) channel_deinit(&process->links[i].channel);
    folder_remove(process->folder);
    free(process->folder);
    free(process);
}

// Watching

bool compiler_process_is_usable(const struct compiler_process *process) {
    return !poll(&(struct pollfd){process->links->channel.fd}, 1, 0) &&
           !access(process->folder, W_OK);
}

size_t compiler_process_memory(const struct compiler_process *process) {
    char path[32];
    size_t resident = 0, shared = 0;
    snprintf(path, sizeof path, "/proc/%d/statm", process->pid);
    FILE *file = fopen(path, "re");
    bool known = file && fscanf(file, "%*s %zu %zu", &resident, &shared) == 2;
    if (file) fclose(file);
    return known && resident > shared ? (resident - shared) * (size_t)sysconf(_SC_PAGESIZE) : 0;
}

static uint64_t processor_ns(const struct compiler_process *process) {
    clockid_t clock;
    struct timespec used = {0};
    if (!clock_getcpuclockid(process->pid, &clock)) clock_gettime(clock, &used);
    return (uint64_t)used.tv_sec * SECOND_NS + (uint64_t)used.tv_nsec;
}

// Limits go by the processor time that a build has had, so that a busy machine fails none.
struct build_progress {
    uint64_t first_ns, latest_ns; // The compiler's processor time, at the start and now.
    uint64_t moved_ns;            // When the processor time last grew.
};

static bool is_within_limits(const struct compiler_process *process, struct build_limits limits,
                             struct build_progress *progress, struct error *error) {
    uint64_t used = processor_ns(process), now = monotonic_ns(), stall = limits.stall_ns;
    if (used > progress->latest_ns)
        *progress = (struct build_progress){progress->first_ns, used, now};
    if (compiler_process_memory(process) > limits.memory)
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

// Kills the process. Unless the error is set already, it is set to how the process ended.
static void end_process(const struct compiler_process *process, struct error *error) {
    siginfo_t end = {0};
    if (!kill(process->pid, SIGKILL)) waitid(P_PID, (id_t)process->pid, &end, WEXITED | WNOWAIT);
    if (end.si_code == CLD_EXITED)
        error_set(error, CLD_INTERNAL, "the compiler exited with status %d", end.si_status);
    else
        error_set(error, CLD_INTERNAL, "the compiler died of signal %d (%s)%s", end.si_status,
                  strsignal(end.si_status),
                  end.si_status == SIGKILL ? ", as it does when memory runs out" : "");
}

// Building

static Cld__CompileResult *await_result(const struct compiler_process *process,
                                        struct channel *channel, struct build_limits limits,
                                        struct error *error) {
    uint64_t used = processor_ns(process);
    struct build_progress progress = {used, used, monotonic_ns()};
    struct frame frame;
    enum channel_result state = CHANNEL_AGAIN;
    while (state == CHANNEL_AGAIN && is_within_limits(process, limits, &progress, error)) {
        short events = channel_flush(channel) == CHANNEL_AGAIN ? POLLIN | POLLOUT : POLLIN;
        poll(&(struct pollfd){channel->fd, events}, 1, WATCH_MS);
        state = channel_fill(channel);
        if (state == CHANNEL_OK) state = channel_next(channel, &frame);
    }
    Cld__CompileResult *result =
        state == CHANNEL_OK
            ? message_unpack_trusted(&cld__compile_result__descriptor, frame.bytes, frame.size)
            : NULL;
    if (!result) end_process(process, error);
    return result;
}

bool compiler_process_await_ready(struct compiler_process *process, size_t thread,
                                  struct build_limits limits, struct error *error) {
    struct compiler_link *link = &process->links[thread];
    if (link->is_ready) return true;
    Cld__CompileResult *greeting = await_result(process, &link->channel, limits, error);
    link->is_ready = greeting;
    message_free(greeting);
    return link->is_ready;
}

Cld__CompileResult *compiler_process_build(struct compiler_process *process, size_t thread,
                                           const Cld__CompileOrder *order,
                                           struct build_limits limits, struct error *error) {
    struct channel *channel = &process->links[thread].channel;
    if (channel_queue(channel, &order->base, NULL, 0))
        return await_result(process, channel, limits, error);
    error_set(error, CLD_NO_MEMORY, "no memory is left for a kernel's source");
    return NULL;
}
