#include "daemon/server/io/child.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/allocate.h"
#include "daemon/base/log.h"

#define PROBE_FLAG "--internal-probe"
#define WORKER_FLAG "--internal-worker"
#define FEED_FLAG "--internal-feed"
#define GATEWAY_FLAG "--internal-gateway"

enum argument {
    ARGUMENT_ROLE = 1,
    ARGUMENT_PLATFORM,
    ARGUMENT_DEVICE,
    ARGUMENT_ICD_FILE,
    ARGUMENT_CACHE_DIR,
    ARGUMENT_CACHE_BYTES,
    ARGUMENT_DEVICE_MEMORY,
    ARGUMENT_HOST_SHARERS,
    ARGUMENT_KEEP_WARM,
    ARGUMENT_SLICE,
    ARGUMENT_HANG,
    ARGUMENT_JOB_TIME,
    ARGUMENT_MATMUL,
    ARGUMENT_KERNELS,
    ARGUMENT_BUSY_WAIT,
    ARGUMENT_PRIVACY,
    ARGUMENT_TRUSTED,
    ARGUMENT_COUNT,
};

struct child {
    uv_process_t process;
    uv_timer_t deadline;
    bool overdue, killed;
    child_handler *exited;
    void *owner;
};

// The child's side

static uint64_t number(const char *text) { return strtoull(text, NULL, 10); }

// If the server died before this, the link is closed already, and that ends the child too.
static void settle(const char *name) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, name);
    log_init(name);
    fcntl(CHILD_LINK, F_SETFD, FD_CLOEXEC); // Drivers run linkers.
}

enum child_role child_enter(int argc, char **argv, struct worker_settings *settings) {
    if (argc == ARGUMENT_ROLE + 1 && strcmp(argv[ARGUMENT_ROLE], PROBE_FLAG) == 0) {
        settle("cld-probe");
        return ROLE_PROBE;
    }
    if (argc == ARGUMENT_ROLE + 2 && strcmp(argv[ARGUMENT_ROLE], FEED_FLAG) == 0) {
        settle("cld-feed");
        return ROLE_FEED;
    }
    if (argc == ARGUMENT_ROLE + 1 && strcmp(argv[ARGUMENT_ROLE], GATEWAY_FLAG) == 0) {
        settle("cld-gateway");
        return ROLE_GATEWAY;
    }
    if (argc != ARGUMENT_COUNT || strcmp(argv[ARGUMENT_ROLE], WORKER_FLAG) != 0) return ROLE_SERVER;
    settle(number(argv[ARGUMENT_PRIVACY]) ? "cld-private" : "cld-worker");
    *settings = (struct worker_settings){
        .platform_index = (uint32_t)number(argv[ARGUMENT_PLATFORM]),
        .device_index = (uint32_t)number(argv[ARGUMENT_DEVICE]),
        .icd_file = argv[ARGUMENT_ICD_FILE],
        .cache_dir = argv[ARGUMENT_CACHE_DIR],
        .cache_bytes = number(argv[ARGUMENT_CACHE_BYTES]),
        .device_memory = number(argv[ARGUMENT_DEVICE_MEMORY]),
        .host_sharers = (uint32_t)number(argv[ARGUMENT_HOST_SHARERS]),
        .keep_warm_us = number(argv[ARGUMENT_KEEP_WARM]),
        .slice_us = number(argv[ARGUMENT_SLICE]),
        .hang_us = number(argv[ARGUMENT_HANG]),
        .job_time_us = number(argv[ARGUMENT_JOB_TIME]),
        .matmul = (int32_t)number(argv[ARGUMENT_MATMUL]),
        .kernels = (int32_t)number(argv[ARGUMENT_KERNELS]),
        .busy_wait_us = (int32_t)number(argv[ARGUMENT_BUSY_WAIT]),
        .privacy = (int32_t)number(argv[ARGUMENT_PRIVACY]),
        .trusted = number(argv[ARGUMENT_TRUSTED]),
    };
    return ROLE_WORKER;
}

// The server's side

static struct command own_command(struct arena *arena, char *flag) {
    char **argv = ARENA_NEW(arena, char *, ARGUMENT_COUNT + 1);
    argv[0] = program_invocation_name;
    argv[ARGUMENT_ROLE] = flag;
    // Still this very program after an upgrade has replaced its file.
    return (struct command){"/proc/self/exe", argv};
}

struct command probe_command(struct arena *arena) {
    return own_command(arena, PROBE_FLAG);
}

struct command gateway_command(struct arena *arena) {
    return own_command(arena, GATEWAY_FLAG);
}

struct command feed_command(struct arena *arena, const char *address) {
    struct command command = own_command(arena, FEED_FLAG);
    command.argv[ARGUMENT_ROLE + 1] = (char *)address;
    return command;
}

struct command worker_command(struct arena *arena, const struct worker_settings *settings) {
    struct command command = own_command(arena, WORKER_FLAG);
    char **argv = command.argv;
    argv[ARGUMENT_PLATFORM] = arena_format(arena, "%" PRIu32, settings->platform_index);
    argv[ARGUMENT_DEVICE] = arena_format(arena, "%" PRIu32, settings->device_index);
    argv[ARGUMENT_ICD_FILE] = arena_format(arena, "%s", settings->icd_file);
    argv[ARGUMENT_CACHE_DIR] = arena_format(arena, "%s", settings->cache_dir);
    argv[ARGUMENT_CACHE_BYTES] = arena_format(arena, "%" PRIu64, settings->cache_bytes);
    argv[ARGUMENT_DEVICE_MEMORY] = arena_format(arena, "%" PRIu64, settings->device_memory);
    argv[ARGUMENT_HOST_SHARERS] = arena_format(arena, "%" PRIu32, settings->host_sharers);
    argv[ARGUMENT_KEEP_WARM] = arena_format(arena, "%" PRIu64, settings->keep_warm_us);
    argv[ARGUMENT_SLICE] = arena_format(arena, "%" PRIu64, settings->slice_us);
    argv[ARGUMENT_HANG] = arena_format(arena, "%" PRIu64, settings->hang_us);
    argv[ARGUMENT_JOB_TIME] = arena_format(arena, "%" PRIu64, settings->job_time_us);
    argv[ARGUMENT_MATMUL] = arena_format(arena, "%" PRId32, settings->matmul);
    argv[ARGUMENT_KERNELS] = arena_format(arena, "%" PRId32, settings->kernels);
    argv[ARGUMENT_BUSY_WAIT] = arena_format(arena, "%" PRId32, settings->busy_wait_us);
    argv[ARGUMENT_PRIVACY] = arena_format(arena, "%" PRId32, settings->privacy);
    argv[ARGUMENT_TRUSTED] = arena_format(arena, "%d", settings->trusted);
    return command;
}

static void on_closed(uv_handle_t *handle) { free(handle->data); }

static void close_timer(uv_handle_t *handle) {
    struct child *child = handle->data;
    uv_close((uv_handle_t *)&child->deadline, on_closed);
}

static void child_free(struct child *child) {
    uv_timer_stop(&child->deadline);
    uv_close((uv_handle_t *)&child->process, close_timer);
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal) {
    struct child *child = process->data;
    char how[128];
    if (child->overdue) snprintf(how, sizeof how, "took too long, and was killed");
    else if (signal) snprintf(how, sizeof how, "died of signal %d (%s)", signal, strsignal(signal));
    else snprintf(how, sizeof how, "exited with status %" PRId64, status);
    child->killed = signal == SIGKILL || signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
    kill(-process->pid, SIGKILL); // All that it started is in its process group.
    if (child->exited) child->exited(child->owner, how);
    child_free(child);
}

static int spawn(uv_loop_t *loop, struct child *child, struct command command, int link) {
    uv_stdio_container_t descriptors[] = {
        [STDOUT_FILENO] = {UV_INHERIT_FD, {.fd = STDERR_FILENO}},
        [STDERR_FILENO] = {UV_INHERIT_FD, {.fd = STDERR_FILENO}},
        [CHILD_LINK] = {UV_INHERIT_FD, {.fd = link}},
    };
    uv_process_options_t options = {
        .file = command.file,
        .args = command.argv,
        .stdio = descriptors,
        .stdio_count = LENGTH(descriptors),
        .flags = UV_PROCESS_DETACHED, // Ctrl-C goes to the server, which stops its children.
        .exit_cb = on_process_exit,
    };
    return uv_spawn(loop, &child->process, &options);
}

struct child *child_start(uv_loop_t *loop, struct command command, struct endpoint *link,
                          child_handler *exited, void *owner, struct error *error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        error_set(error, CLD_INTERNAL, "could not be started: %s", strerror(errno));
        return NULL;
    }
    struct child *child = allocate(1, sizeof *child);
    *child = (struct child){.exited = exited, .owner = owner};
    uv_timer_init(loop, &child->deadline);
    int result = spawn(loop, child, command, ends[1]);
    child->process.data = child->deadline.data = child;
    close(ends[1]);
    if (result < 0) {
        error_set(error, CLD_INTERNAL, "could not be started: %s", uv_strerror(result));
        close(ends[0]);
        child_free(child);
        return NULL;
    }
    if (link) {
        endpoint_set_frame_limit(link, UINT32_MAX);
        endpoint_attach(link, ends[0]);
    } else {
        close(ends[0]);
    }
    return child;
}

uint32_t child_pid(const struct child *child) { return child ? (uint32_t)child->process.pid : 0; }

bool child_was_killed(const struct child *child) {
    return child && child->killed && !child->overdue;
}

static void on_deadline(uv_timer_t *timer) {
    struct child *child = timer->data;
    child->overdue = true;
    uv_process_kill(&child->process, SIGKILL);
}

void child_set_deadline(struct child *child, uint64_t milliseconds) {
    if (child) uv_timer_start(&child->deadline, on_deadline, milliseconds, 0);
}

void child_abandon(struct child *child) {
    if (!child) return;
    child->exited = NULL;
    uv_process_kill(&child->process, SIGKILL);
}
