// SIGHUP: reads the configuration again, for its policies and credentials.
#pragma once

#include "daemon/server/clients/client_set.h"

// Gives every account its new policy, and lifts the quarantine. An account keeps what it holds
// beyond a new limit. `initial` is the configuration that the daemon started with.
//
// `reloaded` is the previous reload's configuration, or NULL. It is replaced, unless the file has a
// mistake, which changes nothing.
void reload_policies(struct client_set *clients, const struct config *initial,
                     struct config **reloaded);
// Frees a reloaded configuration. Accepts NULL.
void reloaded_config_free(struct config *config);
