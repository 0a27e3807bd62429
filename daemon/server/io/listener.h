// A listening socket, which accepts clients from the event loop.
#pragma once

#include <uv.h>

#include "daemon/base/error.h"

struct listener;

// Takes ownership of `fd`.
typedef void listener_handler(void *owner, int fd);

// Listens on a Unix socket, and replaces a stale socket file but not a live one. Clients can
// connect at once, and wait until listener_start. If `mode` is negative, the umask decides.
struct listener *listener_new(uv_loop_t *loop, const char *path, int mode, struct error *error);
// Takes a socket that already listens.
struct listener *listener_adopt(uv_loop_t *loop, int fd);
const char *listener_path(const struct listener *listener);
void listener_start(struct listener *listener, listener_handler *handler, void *owner);
// Removes the socket's file, unless it was adopted.
void listener_free(struct listener *listener);
