// Child processes. Most are this executable again, in the role of a probe, a worker, the feed
// or the gateway. Both ends of their private command line are here.
#pragma once

#include <uv.h>

#include "daemon/base/allocate.h"
#include "daemon/base/error.h"
#include "daemon/base/settings.h"
#include "daemon/server/io/endpoint.h"

enum child_role { ROLE_SERVER, ROLE_PROBE, ROLE_WORKER, ROLE_FEED, ROLE_GATEWAY };

// Where a child finds its end of the link.
enum { CHILD_LINK = 3 };

// In any new process: tells its role, and a worker's settings. The feed's address is its last
// argument. Binds a child's life to its parent's.
enum child_role child_enter(int argc, char **argv, struct worker_settings *settings);

struct command {
    const char *file;
    char **argv;
};

struct command probe_command(struct arena *arena);
struct command worker_command(struct arena *arena, const struct worker_settings *settings);
struct command feed_command(struct arena *arena, const char *address);
struct command gateway_command(struct arena *arena);

struct child;

// `how` completes "the process ...". The child is freed when this returns.
typedef void child_handler(void *owner, const char *how);

// Attaches `link` to it, unless that is NULL.
struct child *child_start(uv_loop_t *loop, struct command command, struct endpoint *link,
                          child_handler *exited, void *owner, struct error *error);
uint32_t child_pid(const struct child *child);
// In its handler: whether somebody else ended it, such as an administrator or the kernel.
bool child_was_killed(const struct child *child);
// Kills the child unless it has exited by then.
void child_set_deadline(struct child *child, uint64_t milliseconds);
// Kills the child now. Its handler does not run.
void child_abandon(struct child *child);
