// Expands the paths of the configuration, which people write as they would for a shell.
#pragma once

#include "daemon/base/allocate.h"
#include "daemon/base/error.h"

// The path `rest` under the home folder of the daemon's user. NULL if that user has no home.
const char *under_home(struct arena *arena, const char *rest);

// Replaces a leading ~ or ~USER. NULL if there is no such home.
const char *path_expand_tilde(struct arena *arena, const char *path, struct error *error);
// Also replaces $NAME and ${NAME}, and $$ by $. NULL for a variable that is not set, and for the
// notations of other programs, which would otherwise become the names of folders.
const char *path_expand(struct arena *arena, const char *path, struct error *error);
