// Starts child processes, each with a socket that links it to the server, and reports their exits.
#pragma once

#include <uv.h>

#include "daemon/base/error.h"
#include "daemon/server/io/endpoint.h"

// The descriptor at which a child finds its end of the link.
enum { CHILD_LINK = 3 };

struct command_line {
    const char *file;
    char **argv;
};

struct child;

// `how` completes "the process ...". The child is freed when the handler returns.
typedef void child_exit_handler(void *owner, const char *how);

// Attaches `link` to the server's end of the socket, unless `link` is NULL.
struct child *child_start(uv_loop_t *loop, struct command_line command, struct endpoint *link,
                          child_exit_handler *exited, void *owner, struct error *error);
uint32_t child_pid(const struct child *child);
// For the exit handler: whether an outsider, such as an administrator or the kernel, killed it.
bool child_was_killed(const struct child *child);
// Kills the child unless it exits within this time.
void child_set_deadline(struct child *child, uint64_t milliseconds);
// Kills the child now. Its exit handler does not run.
void child_abandon(struct child *child);
