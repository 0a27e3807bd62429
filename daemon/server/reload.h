#pragma once

#include "daemon/server/server.h"

// Reads the configuration again, and gives every account its new policy. A file with a mistake
// changes nothing. What an account holds beyond a new limit, it keeps. Refused programs get
// another chance.
void reload_policies(struct server *server);
