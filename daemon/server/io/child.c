#include "daemon/server/io/child.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/allocate.h"

struct child {
    uv_process_t process;
    uv_timer_t deadline;
    bool overdue, killed;
    child_exit_handler *exited;
    void *owner;
};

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
    kill(-process->pid, SIGKILL); // Its process group: all that the child started.
    if (child->exited) child->exited(child->owner, how);
    child_free(child);
}

static int spawn(uv_loop_t *loop, struct child *child, struct command_line command, int link) {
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

struct child *child_start(uv_loop_t *loop, struct command_line command, struct endpoint *link,
                          child_exit_handler *exited, void *owner, struct error *error) {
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
