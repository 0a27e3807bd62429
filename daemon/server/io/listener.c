#include "daemon/server/io/listener.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/base/allocate.h"
#include "daemon/base/log.h"
#include "daemon/server/io/parent_folders.h"

enum { ACCEPTS_PER_TURN = 16, BACKOFF_MS = 100 };

struct listener {
    int fd;
    struct sockaddr_un address;
    ino_t inode; // Identifies the socket's file. 0 for an adopted socket, whose file stays.
    uv_poll_t poll;
    uv_timer_t backoff;
    bool failing;
    listener_handler *handler;
    void *owner;
};

static int new_socket(void) {
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static bool cannot_listen(const char *path, struct error *error) {
    return error_set(error, CLD_INVALID, "cannot listen on %s: %s; --socket chooses another place",
                     path, strerror(errno));
}

static bool remove_stale(const struct sockaddr_un *address, struct error *error) {
    const char *path = address->sun_path;
    struct stat file;
    if (lstat(path, &file) < 0) return true;
    if (!S_ISSOCK(file.st_mode))
        return error_set(error, CLD_INVALID, "%s exists and is not a socket", path);

    int fd = new_socket();
    if (connect(fd, (const struct sockaddr *)address, sizeof *address) == 0 || errno == EAGAIN)
        error_set(error, CLD_BUSY, "another daemon is already listening on %s", path);
    else if (errno != ECONNREFUSED || unlink(path) < 0) cannot_listen(path, error);
    close(fd);
    return error->status == CLD_OK;
}

static bool listen_on(int fd, const char *path, int mode, struct error *error) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(path);
    if (length >= sizeof address.sun_path)
        return error_set(error, CLD_INVALID, "the socket path is too long, %zu bytes of %zu: %s",
                         length, sizeof address.sun_path - 1, path);
    memcpy(address.sun_path, path, length + 1);
    if (fd < 0 || !make_folders_above(path, 0755)) return cannot_listen(path, error);
    if (!remove_stale(&address, error)) return false;
    if (bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        (mode >= 0 && chmod(path, (mode_t)mode) < 0) || listen(fd, SOMAXCONN) < 0)
        return cannot_listen(path, error);
    return true;
}

static ino_t inode_at(const char *path) {
    struct stat file;
    return lstat(path, &file) == 0 ? file.st_ino : 0;
}

struct listener *listener_adopt(uv_loop_t *loop, int fd) {
    struct listener *listener = allocate(1, sizeof *listener);
    listener->fd = fd;
    getsockname(fd, (struct sockaddr *)&listener->address,
                &(socklen_t){sizeof listener->address - 1});
    uv_poll_init(loop, &listener->poll, fd);
    uv_timer_init(loop, &listener->backoff);
    listener->poll.data = listener->backoff.data = listener;
    return listener;
}

struct listener *listener_new(uv_loop_t *loop, const char *path, int mode, struct error *error) {
    int fd = new_socket();
    if (!listen_on(fd, path, mode, error)) {
        close(fd);
        return NULL;
    }
    struct listener *listener = listener_adopt(loop, fd);
    listener->inode = inode_at(path);
    return listener;
}

const char *listener_path(const struct listener *listener) { return listener->address.sun_path; }

static void on_backoff_over(uv_timer_t *timer) {
    struct listener *listener = timer->data;
    listener_start(listener, listener->handler, listener->owner);
}

// A client that cannot be accepted stays in the socket's queue, and would spin the loop.
static void back_off(struct listener *listener) {
    if (!listener->failing) log_warning("new clients have to wait: %s", strerror(errno));
    listener->failing = true;
    uv_poll_stop(&listener->poll);
    uv_timer_start(&listener->backoff, on_backoff_over, BACKOFF_MS, 0);
}

static void on_readable(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    struct listener *listener = poll->data;
    for (int accepted = 0; accepted < ACCEPTS_PER_TURN; accepted++) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) back_off(listener);
            return;
        }
        listener->failing = false;
        listener->handler(listener->owner, fd);
    }
}

void listener_start(struct listener *listener, listener_handler *handler, void *owner) {
    listener->handler = handler;
    listener->owner = owner;
    uv_poll_start(&listener->poll, UV_READABLE, on_readable);
}

static void on_closed(uv_handle_t *handle) { free(handle->data); }

static void close_timer(uv_handle_t *handle) {
    struct listener *listener = handle->data;
    uv_close((uv_handle_t *)&listener->backoff, on_closed);
}

void listener_free(struct listener *listener) {
    if (!listener) return;
    // The path may have passed to another daemon, if somebody deleted our socket.
    const char *path = listener_path(listener);
    if (listener->inode && inode_at(path) == listener->inode) unlink(path);
    uv_timer_stop(&listener->backoff);
    uv_close((uv_handle_t *)&listener->poll, close_timer);
    close(listener->fd);
}
