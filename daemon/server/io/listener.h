// A socket on which clients connect.
#pragma once

#include <uv.h>

#include "daemon/base/error.h"

struct listener;

// Takes ownership of `fd`.
typedef void listener_handler(void *owner, int fd);

// Replaces a stale socket, and not a live one. Clients can
// connect from here on, and wait until listener_start. A negative mode leaves it to the umask.
struct listener *listener_new(uv_loop_t *loop, const char *path, int mode, struct error *error);
// Takes a socket that already listens.
struct listener *listener_adopt(uv_loop_t *loop, int fd);
const char *listener_path(const struct listener *listener);
void listener_start(struct listener *listener, listener_handler *handler, void *owner);
// Removes the socket, unless it was adopted.
void listener_free(struct listener *listener);
