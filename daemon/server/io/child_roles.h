// The server runs its own executable again as the probe, the workers, the feed and the gateway.
// This module writes their private command lines, and reads them in the child.
#pragma once

#include "daemon/base/allocate.h"
#include "daemon/base/settings.h"
#include "daemon/server/io/child.h"

enum child_role { ROLE_SERVER, ROLE_PROBE, ROLE_WORKER, ROLE_FEED, ROLE_GATEWAY };

// Every new process calls this to learn its role. A child is made to die with its parent, and a
// worker gets its `settings`. The feed finds its address in its last argument.
enum child_role child_enter(int argc, char **argv, struct worker_settings *settings);

struct command_line probe_command(struct arena *arena);
struct command_line worker_command(struct arena *arena, const struct worker_settings *settings);
struct command_line feed_command(struct arena *arena, const char *address);
struct command_line gateway_command(struct arena *arena);
