// The sandbox of a private worker, which runs one client's own kernels.
#pragma once

#include "daemon/base/error.h"
#include "daemon/base/settings.h"
#include "daemon/base/text.h"
#include "proto/channel.h"

// Confines the process, and cuts it off from the daemon's log. It must still have one thread.
bool sandbox_enter(int link, const struct worker_settings *settings, struct error *error);
// From here on, what the driver writes to standard error counts as a kernel's output too.
void sandbox_capture_errors(void);
// Appends what kernels have printed since the last call. No kernel that prints may be running.
void sandbox_collect_output(struct text *text);
// Tells the server, and through it the client, why the worker is about to exit.
void sandbox_report_exit(struct channel *link, const char *reason);
