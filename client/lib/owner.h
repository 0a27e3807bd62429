// The owner of a published name, as people write one: a user's name or number, or tenant:NAME.
#pragma once

#include "cld.pb-c.h"
#include "client/lib/arena.h"

// The result is allocated in the arena. NULL if `text` is NULL, and on failure, which sets the
// arena's error. Is called without the lock, since it may ask the system's database of users.
Cld__Owner *owner_parse(struct arena *arena, const cld_client *client, const char *text);
