// What only a private worker does.
#pragma once

#include "daemon/base/error.h"
#include "daemon/base/settings.h"
#include "daemon/base/text.h"
#include "proto/channel.h"

// Shuts the process in, and cuts it off from the daemon's log. It must still have one thread.
bool seclusion_enter(int link, const struct worker_settings *settings, struct error *error);
// From here on, what the driver writes to standard error counts as printed too.
void seclusion_capture_errors(void);
// Adds what kernels have printed since the last call. None that prints may be running.
void seclusion_collect_output(struct text *text);
// Tells the server, and through it the client, why the worker ends.
void seclusion_say_last_words(struct channel *link, const char *words);
