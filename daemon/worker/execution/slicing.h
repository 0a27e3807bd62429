// Enqueues a list of commands a slice at a time. Each command is a step (step.h), and a long step
// is cut into parts.
#pragma once

#include "daemon/worker/execution/commands.h"

// Enqueues about `seconds` of the commands on their stream, and writes the slice's forecast. False
// once none is left, or the error is set.
bool commands_enqueue_slice(struct commands *commands, double seconds, struct forecast *forecast);
