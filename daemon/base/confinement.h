// Shuts a private worker in, before it loads a driver or starts a thread.
//
// Landlock leaves it the system's libraries to read and its own folders to write, which keeps an
// #include from reading anything else, and other processes from being traced. Where kernels are
// native code, seccomp also takes away sockets, signals and all else that a driver can do without.
#pragma once

#include "daemon/base/error.h"

// The variable that names a second folder to write: the drivers' scratch space.
#define SCRATCH_VARIABLE "CLD_SCRATCH_DIR"

// Fails if this system lacks either. It changes nothing.
bool confinement_is_possible(struct error *error);

// With `devices`, the files of /dev stay open to it.
bool confine_files(const char *own_folder, bool devices, struct error *error);
bool confine_syscalls(struct error *error);
