// Confines a private worker with Landlock and seccomp, before it loads a driver or starts a thread.
//
// Landlock lets the worker read the system's libraries and write its own folders, and no more. So a
// client's #include reads nothing else, and no other process can be traced. Where kernels are
// native code, seccomp also takes away sockets, signals and all else that a driver can do without.
#pragma once

#include "daemon/base/error.h"

// The environment variable that names the drivers' scratch folder, which stays writable.
#define SCRATCH_VARIABLE "CLD_SCRATCH_DIR"

// Fails if this system lacks Landlock or seccomp. It confines nothing.
bool confinement_is_possible(struct error *error);

// Applies Landlock. With `devices`, the GPUs' files in /dev and /proc stay open to the process.
bool confine_files(const char *own_folder, bool devices, struct error *error);
// Applies seccomp. A system call that is not allowed fails with EPERM.
bool confine_syscalls(struct error *error);
